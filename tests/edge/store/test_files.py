"""Tests that an interrupted `atomic_write` preserves the old file and leaves no temporary file."""

import os
import signal

import pytest

from edge.store import files


def kill_during_write(path, signal_number):
    if pid := os.fork():
        return os.waitpid(pid, 0)
    try:
        with files.atomic_write(path) as file:
            file.write(b"a name" * 10_000)
            os.kill(os.getpid(), signal_number)
    finally:
        os._exit(1)


@pytest.fixture
def existing_file(tmp_path):
    files.write(tmp_path / "log[1].csv", b"old")
    return tmp_path / "log[1].csv"


@pytest.fixture
def no_tmpfile_support(monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE")


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
def test_interrupted_write_leaves_only_old_file(existing_file, signal_number):
    kill_during_write(existing_file, signal_number)
    assert list(existing_file.parent.iterdir()) == [existing_file] and existing_file.read_bytes() == b"old"


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGTERM])
def test_catchable_signal_removes_temp_file_without_o_tmpfile(
    existing_file, no_tmpfile_support, signal_number
):
    kill_during_write(existing_file, signal_number)
    assert list(existing_file.parent.iterdir()) == [existing_file] and existing_file.read_bytes() == b"old"


def test_sigkill_leaves_temp_file_until_next_write_without_o_tmpfile(existing_file, no_tmpfile_support):
    kill_during_write(existing_file, signal.SIGKILL)
    [temp_path] = set(existing_file.parent.iterdir()) - {existing_file}
    assert temp_path.name.startswith(existing_file.name) and temp_path.suffix == ".unfinished"
    with files.atomic_write(existing_file) as slow_writer:
        files.write(existing_file, b"quick")
        slow_writer.write(b"slow")
    assert list(existing_file.parent.iterdir()) == [existing_file] and existing_file.read_bytes() == b"slow"
