"""Crash injection: SIGKILL before each commit, WAL checkpoint or directory operation of a job."""

import itertools
import os
import shutil
import signal
import sys
import traceback

_FILE_CALLS = {"rename", "replace", "unlink", "rmdir", "mkdir"}


def _is_disk_write(frame, event, function):
    if event != "c_call":
        return False
    if function.__name__ == "execute":
        statement = frame.f_locals.get("sql", "")
        return statement == "COMMIT" or "wal_checkpoint" in statement
    return function.__module__ == "posix" and function.__name__ in _FILE_CALLS


def run_and_kill_at(kill_step, job):
    """Run `job` in a child process, and kill the child before disk write number `kill_step`, counted from 0.

    Return True if the child was killed, or False if `job` finished first.
    """
    if pid := os.fork():
        status = os.waitpid(pid, 0)[1]
        assert status in (0, signal.SIGKILL), f"job failed with wait status {status} at kill_step={kill_step}"
        return bool(status)
    step_counter = itertools.count()

    def kill_at_step(frame, event, function):
        if _is_disk_write(frame, event, function) and next(step_counter) == kill_step:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.setprofile(kill_at_step)
        job()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def iter_crash_states(source_directory, job):
    """Yield each state in which a crash of `job` can leave `source_directory`, as the path of a copy.

    `job(copy)` runs on a new copy each time, and is killed one disk write later than before. The last copy
    holds the result of a complete run.
    """
    copy_directory = source_directory.with_name("killed")
    for step in itertools.count():
        shutil.rmtree(copy_directory, ignore_errors=True)
        shutil.copytree(source_directory, copy_directory)
        was_killed = run_and_kill_at(step, lambda: job(copy_directory))
        yield copy_directory
        if not was_killed:
            return
