"""The power-cut scenario: kill the guest during an operation, reboot it, and check the recovered state.

A cut at a random time would mostly occur during Python's imports, so cuts are timed by disk writes. The first
operation of each kind runs until it is acknowledged (reports success), and its disk writes are counted. Later
operations of that kind are cut at a random write, or at the acknowledgement if that comes first.

Commands are slow under emulation, and lost data stays detectable, so some checks run only after certain cuts
and at the end.
"""

import itertools
import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from scripts.rehearsal.door import PASSPHRASE_ENV, SITE_DIRECTORY, DoorDriver, Row
from scripts.rehearsal.hands import make_synthetic_hand
from scripts.rehearsal.machine import Job, require_true
from scripts.rehearsal.upgrades import CORRUPT_DATA_COMMAND

_TEST_HAND = make_synthetic_hand(100)
_BACKUP_DIRECTORY = "/srv/backups"
_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class PendingOperation:
    """An operation that is running in the guest.

    `is_acknowledged` returns whether the operation has reported success. After the reboot, `verify` is called
    with that value to check the recovered state.
    """

    is_acknowledged: Callable[[], bool]
    verify: Callable[[bool], None]


def _has_succeeded(job: Job) -> bool:
    """Return whether `job` has exited. Raise CheckFailedError if its exit code is not 0."""
    return job.exit_code is not None and job.wait_for_output() is not None


class PowerCutScenario:
    """Cycles through grants, enrolments, backups, upgrades and erasures, and cuts the power during each."""

    def __init__(self, door: DoorDriver, seed: int) -> None:
        self._door, self._rng = door, random.Random(seed)
        self._operation_starters = [
            self._start_grant,
            self._start_enrolment,
            self._start_backup,
            self._start_upgrade,
            self._start_erasure,
            self._start_grant,
            self._start_enrolment,
            self._start_backup,
            self._start_failing_upgrade,
            self._start_erasure,
        ]
        self._new_hands = map(make_synthetic_hand, itertools.count(101))
        self._expected_names: set[str] = set()
        self._erasable_names: list[str] = []
        self._events: list[Row] = []
        self._release_count = 0

    def run(self, cut_count: int) -> str:
        """Make `cut_count` power cuts, and return a summary. Raise CheckFailedError if a check fails."""
        self._prepare_site(erasure_count=cut_count // 5 + 1)
        write_counts: dict[Callable[[], PendingOperation], int] = {}
        outcomes: Counter[bool] = Counter()
        for number, start_operation in zip(
            range(1, cut_count + 1), itertools.cycle(self._operation_starters)
        ):
            write_limit = (
                self._rng.randint(1, write_counts[start_operation] * 6 // 5 + 1)
                if start_operation in write_counts
                else None
            )
            write_count = self._count_disk_writes(operation := start_operation(), write_limit)
            write_counts.setdefault(start_operation, write_count)
            self._door.machine.kill_vm()
            outcomes[is_acknowledged := operation.is_acknowledged()] += 1
            state = "acknowledged" if is_acknowledged else "unfinished"
            operation_name = start_operation.__name__.removeprefix("_start_")
            print(
                f"    cut {number}: {operation_name}, {state}, "
                f"write {write_count} of about {write_counts[start_operation]}"
            )
            with self._door.require_locked("the boot"):
                self._door.force_reboot()
            require_true(
                "upgrade" not in self._door.run_shell(f"ls {SITE_DIRECTORY}"),
                f"an upgrade snapshot remains in {SITE_DIRECTORY}",
            )
            self._door.require_grant(_TEST_HAND)
            operation.verify(is_acknowledged)
        self._check_final_state()
        return (
            f"{cut_count} cuts, {outcomes[True]} of them just after an acknowledgement: "
            "nothing acknowledged is lost, and each time the door restarts locked and grants a hand"
        )

    def _prepare_site(self, erasure_count: int) -> None:
        hands = list(itertools.islice(self._new_hands, erasure_count))
        self._erasable_names = [hand.name for hand in hands]
        self._door.edit_settings({"door.unlock_seconds": 1})
        self._door.run_shell(self._door.prepare_enrol_command(_TEST_HAND, *hands))
        self._door.run_shell(
            f"mkdir -p {_BACKUP_DIRECTORY}; "
            f"{PASSPHRASE_ENV} handgate nightly backup {_BACKUP_DIRECTORY} --keep 3"
        )
        self._expected_names = self._door.list_person_names()
        self._events, self._release_count = self._door.list_events(), len(self._door.relay.releases)

    def _count_disk_writes(self, operation: PendingOperation, write_limit: int | None) -> int:
        """Return the number of guest disk writes until `operation` is acknowledged, up to `write_limit`."""
        machine, deadline = self._door.machine, time.monotonic() + _TIMEOUT_SECONDS
        write_count, last_mtime = 0, machine.get_disk_mtime()
        while write_count != write_limit and not operation.is_acknowledged():
            require_true(
                time.monotonic() < deadline, f"the operation was not acknowledged within {_TIMEOUT_SECONDS} s"
            )
            time.sleep(0.005)
            if (mtime := machine.get_disk_mtime()) != last_mtime:
                write_count, last_mtime = write_count + 1, mtime
        return write_count

    def _check_log(self) -> None:
        """Check that no previously listed event is lost or changed, and each relay release has a grant."""
        events, release_count = self._door.list_events(), len(self._door.relay.releases)
        hashes = [event["hash"] for event in events[: len(self._events)]]
        require_true(
            hashes == [event["hash"] for event in self._events], "logged events are missing or changed"
        )
        grant_count = sum(event["type"] == "granted" for event in events[len(self._events) :])
        require_true(
            grant_count >= release_count - self._release_count,
            "the relay was released for a grant that is not in the log",
        )
        self._events, self._release_count = events, release_count

    def _check_people(self, names: set[str]) -> None:
        require_true(
            names == self._expected_names, f"missing or unexpected people: {names ^ self._expected_names}"
        )

    def _check_final_state(self) -> None:
        door = self._door
        self._check_log()
        self._check_people(door.list_person_names())
        door.run_shell("handgate audit verify")
        for backup in door.run_shell(f"cd {_BACKUP_DIRECTORY}; ls *.backup").split():
            door.run_shell(
                f"{PASSPHRASE_ENV} handgate --data /run/{backup} restore {_BACKUP_DIRECTORY}/{backup}"
            )
        status = door.get_status()
        require_true(not (status["faults"] or status["alarms"]), f"faulty status: {status}")

    def _start_grant(self) -> PendingOperation:
        relay, scene_command = self._door.relay, self._door.prepare_scene_command(_TEST_HAND)
        releases_before = len(relay.releases)
        self._door.run_shell(f"sync; sleep 1; {scene_command}")
        return PendingOperation(lambda: len(relay.releases) > releases_before, lambda _: self._check_log())

    def _start_enrolment(self) -> PendingOperation:
        hand = next(self._new_hands)
        job = self._door.machine.start_job(self._door.prepare_enrol_command(hand))

        def verify_enrolment(is_acknowledged: bool) -> None:
            if is_acknowledged or hand.name in self._door.list_person_names():
                self._expected_names.add(hand.name)
                self._door.require_grant(hand)

        return PendingOperation(lambda: _has_succeeded(job), verify_enrolment)

    def _start_erasure(self) -> PendingOperation:
        name = self._erasable_names.pop()
        self._door.run_shell("sync")
        job = self._door.machine.start_job(f"handgate people erase {name} --yes")

        def verify_erasure(is_acknowledged: bool) -> None:
            names = self._door.list_person_names()
            if is_acknowledged or name not in names:
                self._expected_names.remove(name)
                files = self._door.find_files_containing(name)
                require_true(not files, f"the erased name {name} is still in {files}")
            self._check_people(names)

        return PendingOperation(lambda: _has_succeeded(job), verify_erasure)

    def _start_backup(self) -> PendingOperation:
        checksum_command = f"sha256sum {_BACKUP_DIRECTORY}/*.backup | tail -n 1"
        previous_checksum = self._door.run_shell(f"sync; {checksum_command}")
        job = self._door.machine.start_job(f"systemctl start handgate-backup.service; {checksum_command}")

        def verify_backup(is_acknowledged: bool) -> None:
            new_checksum = job.stdout if is_acknowledged else ""
            require_true(new_checksum != previous_checksum, "the backup created no file")
            self._door.run_shell("sha256sum --check", (previous_checksum + new_checksum).encode())

        return PendingOperation(lambda: _has_succeeded(job), verify_backup)

    def _start_upgrade(self) -> PendingOperation:
        """Start an upgrade in which the old release is only a symlink to the new release.

        The symlink avoids building a release for each power cut.
        """
        release_path = self._door.run_shell("realpath /opt/handgate/current").strip()
        alias_path = "/opt/handgate/releases/earlier"
        self._door.run_shell(
            f"ln -sfn {release_path} {alias_path}; ln -sfn {alias_path} /opt/handgate/current; sync"
        )
        job = self._door.start_install("checkout")

        def verify_upgrade(is_acknowledged: bool) -> None:
            require_true(
                not is_acknowledged or self._door.get_release_path() == release_path,
                "an acknowledged upgrade was rolled back",
            )

        return PendingOperation(lambda: _has_succeeded(job), verify_upgrade)

    def _start_failing_upgrade(self) -> PendingOperation:
        """Run scripts/switch without the installer, to a release that corrupts the data and exits 1."""
        release_path, broken_path = self._door.get_release_path(), "/opt/handgate/broken"
        self._door.run_shell(
            f"mkdir -p {broken_path}/bin; "
            f"cp -R {release_path}/systemd {release_path}/environment {broken_path}; "
            f"ln -sf {release_path}/bin/python {broken_path}/bin; "
            f"install /dev/stdin {broken_path}/bin/handgate; sync",
            f"#!/bin/sh\n{CORRUPT_DATA_COMMAND}; exit 1\n".encode(),
        )
        job = self._door.machine.start_job(f"/opt/handgate/switch to {broken_path} 2>&1 | grep 'is back'")
        return PendingOperation(
            lambda: _has_succeeded(job),
            lambda _: require_true(
                self._door.get_release_path() == release_path, "the broken release is in use"
            ),
        )
