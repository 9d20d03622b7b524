"""Benchmark the latency, traffic and disk writes of replication on a large site.

The station and a follower each run the replication service in a process of their own, with Mosquitto on
loopback. Written bytes are `write_bytes` of /proc/PID/io, so the temporary directory must be on a disk.
"""

import argparse
import multiprocessing
import os
import re
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

from edge.domain.people import Document
from edge.operations import access, credentials, doors, people
from edge.site import Site
from edge.store.roster import record_store
from edge.store.roster.replication_state import STATION_RULE
from edge.transport.mqtt.connection import BrokerError, connect
from edge.transport.replication.membership import load_node_keys
from edge.transport.replication.node_keys import NodeKeys, encode_pairing_code
from edge.transport.replication.replica_status import (
    REPORT_INTERVAL_SECONDS,
    ReplicaState,
    list_replica_status,
)
from edge.transport.replication.reports import Reporter
from edge.transport.replication.service import run_replication
from edge.transport.replication.wire import ReplicationTopics
from scripts.bench_building import measure_wait_seconds
from scripts.bench_import import GROUPS, generate_members, write_member_list
from scripts.bench_revoke import build_command_line, is_denied
from tests.support.fault_injection import hold_write_lock
from tests.support.mosquitto import Broker, Subscriber
from tests.support.storage import run_cli

ACTOR = "benchmark"
REPEAT_COUNT = 5
QUIET_SECONDS = (
    1.0  # Replication has converged once the station has changed no retained message for this long.
)


def get_door_condition() -> Document:
    """Return the condition that the daemon of an idle door reports."""
    return {
        "door": "side",
        "relay": "locked",
        "mode": "normal",
        "state": "closed",
        "healthy": True,
        "faults": {},
        "alarms": [],
        "lockdown": False,
        "inputs": {"door_open": False},
    }


def read_written_bytes(pid: int) -> int:
    return int(re.findall(r"^write_bytes: (\d+)", Path(f"/proc/{pid}/io").read_text(), re.MULTILINE)[0])


def read_cpu_seconds(pid: int) -> float:
    user_ticks, system_ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def run_service(path: Path, stop_event: Event) -> None:
    """Replicate the site at `path` until `stop_event` is set. Like the daemon, retry on error."""

    def should_continue(delay_seconds: float = 0.0) -> bool:
        return not stop_event.wait(delay_seconds)

    with Site(path) as site:
        while should_continue():
            try:
                run_replication(lambda _: None, get_door_condition, site, should_continue)
            except BrokerError as error:
                print(f"{path.name} reconnects: {error}", flush=True)
                should_continue(1)


@contextmanager
def spawn_service(site: Site) -> Iterator[int]:
    """Run the replication service of `site` in a new process, and yield the process id."""
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=run_service, args=(site.path, stop_event := context.Event()))
    process.start()
    try:
        assert process.pid
        yield process.pid
    finally:
        stop_event.set()
        process.join()


def generate_station(path: Path, person_count: int) -> None:
    """Create a site at `path`, and import `person_count` members."""
    with Site.create(path, simulated=True, settings={"door.name": "front"}) as site:
        for group in GROUPS:
            run_cli(path, "group", "set", group)
        write_member_list(list_path := path.with_suffix(".csv"), list(generate_members(person_count)))
        wall_seconds, cpu_seconds = time_command(site, "people", "import", str(list_path))
        print(f"`people import` of {person_count:,}: {wall_seconds:.1f} s ({cpu_seconds:.1f} s of CPU)")
        list_path.unlink()


def time_command(site: Site, *command: str) -> tuple[float, float]:
    """Run `command` as a process, and return (elapsed seconds, CPU seconds)."""
    start_time, start_cpu_seconds = time.monotonic(), sum(os.times()[2:4])
    subprocess.run(
        build_command_line(site, *command), stdin=subprocess.DEVNULL, capture_output=True, check=True
    )
    return time.monotonic() - start_time, sum(os.times()[2:4]) - start_cpu_seconds


class ByteCounts(NamedTuple):
    published: int  # The topics and payloads of all messages, in both directions.
    station_written: int  # By the service and by this process, which makes the changes.
    follower_written: int


class ReplicationBenchmark:
    """A running station and its follower, both in `directory`. Each measurement prints its results."""

    def __init__(self, directory: Path, broker: Broker, exit_stack: ExitStack) -> None:
        self._directory, self._exit_stack = directory, exit_stack
        self._subscriber: Subscriber = exit_stack.enter_context(broker.open_subscriber())
        self._station = station = exit_stack.enter_context(Site(directory / "station"))
        station.change_settings(broker.settings)
        station.run_maintenance()
        self._follower, self._idle_site = (
            exit_stack.enter_context(
                Site.create(directory / name, simulated=True, settings=broker.settings | {"door.name": name})
            )
            for name in ("side", "idle")
        )
        station_code = doors.enable_station_role(station, ACTOR)
        doors.add_door(station, ACTOR, doors.join_station(self._follower, ACTOR, station_code, replace=False))
        person_ids = station.roster.list_person_ids()
        self._person_ids, self._bulk_count = iter(person_ids), len(person_ids) // 5
        self._station_pid = exit_stack.enter_context(spawn_service(station))
        self._follower_pid = 0

    def _wait_until_quiet(self) -> None:
        def count_retained_messages() -> int:
            return sum("/replies/" not in topic and "/reports/" not in topic for topic, _ in messages[:])

        messages, previous_count = self._subscriber.messages, -1
        while previous_count != (previous_count := count_retained_messages()):
            time.sleep(QUIET_SECONDS)

    def _wait_for_convergence(self) -> None:
        measure_wait_seconds(self._is_up_to_date, "the doors to be up to date")
        self._wait_until_quiet()

    def _is_up_to_date(self) -> bool:
        statuses = list_replica_status(self._station.roster, self._station.clock.now())
        return all(status.state is ReplicaState.UP_TO_DATE for status in statuses)

    def _read_byte_counts(self) -> ByteCounts:
        return ByteCounts(
            sum(len(topic) + len(payload) for topic, payload in self._subscriber.messages[:]),
            read_written_bytes(self._station_pid) + read_written_bytes(os.getpid()),
            read_written_bytes(self._follower_pid),
        )

    def measure_first_copy(self) -> None:
        first_page = "handgate/roster/+/station/pages/0"  # The station publishes the newest page first.
        measure_wait_seconds(lambda: self._subscriber.messages, "the station's first message")
        while not self._subscriber.get_payloads(first_page):
            self._wait_until_quiet()
        print(f"the station publishes its roster in {read_cpu_seconds(self._station_pid):.1f} s of CPU")
        self._follower_pid = pid = self._exit_stack.enter_context(spawn_service(self._follower))
        elapsed_seconds = measure_wait_seconds(self._is_up_to_date, "the first copy")
        cpu_seconds, db = read_cpu_seconds(pid), self._follower.roster.db
        self._wait_until_quiet()
        roster_bytes = db.fetch_value("PRAGMA page_count") * db.fetch_value("PRAGMA page_size")
        written_bytes = read_written_bytes(pid)
        print(
            f"a new door's first copy: {elapsed_seconds:.1f} s ({cpu_seconds:.1f} s of CPU); "
            f"{written_bytes / 1e6:.0f} MB written, {written_bytes / roster_bytes:.1f} times its roster of "
            f"{roster_bytes / 1e6:.0f} MB"
        )

    def _time_suspension(self) -> float:
        """Suspend the next person, and return the seconds from the call until the follower denies them."""
        person_id = next(self._person_ids)
        return time_until_effective(
            partial(people.set_suspended, self._station, ACTOR, [person_id], True),
            partial(is_denied, self._follower, person_id),
        )

    def _time_card_removal(self) -> float:
        """Remove the next person's card, and return the seconds from the call until the follower lacks it."""
        person = self._station.roster.get_person(next(self._person_ids))
        return time_until_effective(
            partial(credentials.remove_cards, self._station, ACTOR, person.id, [person.cards[0].id]),
            lambda: not people.get_person(self._follower, person.id).cards,
        )

    def measure_revocations(self) -> None:
        """Measure each revocation's latency and the kB published and written, between convergences."""
        for label, time_revocation in (
            ("suspension", self._time_suspension),
            ("card removal", self._time_card_removal),
        ):
            latencies, kilobyte_rows = [], []
            for _ in range(REPEAT_COUNT):
                start_counts = self._read_byte_counts()
                latencies.append(time_revocation())
                self._wait_for_convergence()
                count_pairs = zip(start_counts, self._read_byte_counts(), strict=True)
                kilobyte_rows.append([(end - start) / 1000 for start, end in count_pairs])
            published, station_written, follower_written = (
                f"{statistics.median(column):.1f} ({max(column):.1f}) kB"
                for column in zip(*kilobyte_rows, strict=True)
            )
            print(
                f"  one {label}, median (worst) of {REPEAT_COUNT}: {statistics.median(latencies):.2f} "
                f"({max(latencies):.2f}) s; {published} published; {station_written} written at the station, "
                f"{follower_written} at the follower"
            )

    def measure_bulk_changes(self) -> None:
        bulk_changes: dict[str, Callable[[list[str]], None]] = {
            "renewing": partial(access.renew_access, self._station, ACTOR, duration_text="+1y"),
            "suspending": partial(people.set_suspended, self._station, ACTOR, suspended=True),
        }
        for label, apply_change in bulk_changes.items():
            start_time = time.monotonic()
            apply_change(list(islice(self._person_ids, self._bulk_count)))
            print(f"After {label} {self._bulk_count:,}, which takes {time.monotonic() - start_time:.1f} s")
            latencies = self._time_suspension(), self._time_card_removal()
            print(
                f"  at once: one suspension {latencies[0]:.2f} s, then one card removal {latencies[1]:.2f} s;"
                f" the follower is {'up to date' if self._is_up_to_date() else 'still behind'}"
            )
            self._wait_for_convergence()
            print(f"  converged {time.monotonic() - start_time:.1f} s after the start of the bulk change")
            self.measure_revocations()

    def measure_command(self) -> None:
        member_ids = [
            str(self._station.roster.get_person(person_id).member)
            for person_id in islice(self._person_ids, REPEAT_COUNT)
        ]
        timings = [time_command(self._station, "people", "suspend", member_id) for member_id in member_ids]
        wall_seconds, cpu_seconds = map(statistics.median, zip(*timings, strict=True))
        print(
            f"`people suspend`, median of {REPEAT_COUNT}: {wall_seconds:.2f} s ({cpu_seconds:.2f} s of CPU)"
        )
        self._wait_for_convergence()

    def measure_idle_doors(self, duration_seconds: float) -> None:
        """Add simulated doors up to `doors.MAX_DOORS`, and measure the station's writes while they report."""
        with run_idle_doors(self._station, self._idle_site) as send_reports:
            send_reports(REPORT_INTERVAL_SECONDS + 5)  # The station stores each door's first report in full.
            start_bytes, start_cpu_seconds = (
                read_written_bytes(self._station_pid),
                read_cpu_seconds(self._station_pid),
            )
            reply_count = send_reports(duration_seconds)
        written_bytes = read_written_bytes(self._station_pid) - start_bytes
        cpu_fraction = (read_cpu_seconds(self._station_pid) - start_cpu_seconds) / duration_seconds
        assert self._is_up_to_date(), "the station has not accepted the reports of every idle door"
        print(
            f"{doors.MAX_DOORS} idle doors, {reply_count} reports in {duration_seconds:g} s: the station "
            f"uses {cpu_fraction:.1%} of a core and writes {written_bytes / 1000:.0f} kB, which scales to "
            f"{written_bytes / duration_seconds * 3600 / 1e6:.1f} MB an hour"
        )

    def measure_pending_reads(self) -> None:
        """Time a decision's roster read while a bulk suspension is only in the station's pending file."""
        person_ids = list(islice(self._person_ids, self._bulk_count))
        with hold_write_lock(self._station.paths.roster):
            people.set_suspended(self._station, ACTOR, person_ids, True)
            assert self._station.roster.get_pending_ids()
            print(f"With {len(person_ids):,} suspensions in the pending file")
            for label, person_id in (("one of them", person_ids[-1]), ("another", next(self._person_ids))):
                start_cpu_seconds = time.thread_time()
                for _ in range(20):
                    assert is_denied(self._station, person_id) == (person_id == person_ids[-1])
                read_ms = (time.thread_time() - start_cpu_seconds) * 1000 / 20
                print(f"  a decision reads the rights of {label} in {read_ms:.1f} ms of CPU")
            measure_wait_seconds(partial(is_denied, self._follower, person_ids[-1]), "the pending changes")

    def print_largest_message(self) -> None:
        topic, payload = max(self._subscriber.messages, key=lambda message: len(message[1]))
        print(f"the largest message: {len(payload) / 1000:.0f} kB, on {topic.split('/', 3)[3]}")


def time_until_effective(revoke: Callable[[], None], is_effective: Callable[[], bool]) -> float:
    """Call `revoke`, and return the seconds from the start of that call until `is_effective` is true."""
    assert not is_effective()
    start_time = time.monotonic()
    revoke()
    measure_wait_seconds(is_effective, "the revocation to reach the follower")
    return time.monotonic() - start_time


@contextmanager
def run_idle_doors(station: Site, idle_site: Site) -> Iterator[Callable[[float], int]]:
    """Add doors to `station` up to `doors.MAX_DOORS`. Each is a real `Reporter`, and all read `idle_site`.

    Yield a function that sends their reports for a number of seconds, and returns the number of replies. The
    first reports are spread evenly over `REPORT_INTERVAL_SECONDS`.
    """
    station_keys = load_node_keys(station, station.roster.find_rule(*STATION_RULE) or {})
    topics = ReplicationTopics(station.config.mqtt.prefix, station_keys.signing_key)
    reporters: dict[str, Reporter] = {}
    for index in range(doors.MAX_DOORS - 1):
        keys = NodeKeys(secrets.token_bytes(32))
        doors.add_door(station, ACTOR, encode_pairing_code(f"idle-{index}", keys.public_key))
        pair_key = keys.derive_pair_key(station_keys.public_key)
        reporters[keys.public_key] = Reporter(idle_site, pair_key, get_door_condition)
    state: Document = {"checksum": station.roster.get_checksum(), "people": station.roster.count_people()}
    stream_state = record_store.load_state(station.roster.db)
    state["position"] = [stream_state.stream, stream_state.length]
    state_fields = state | {"lacking": False, "records": {}, "missing_pages": [], "needs_keys": False}
    start_time = time.monotonic()

    def send_reports(duration_seconds: float) -> int:
        deadline, reply_count = time.monotonic() + duration_seconds, 0
        while (now := time.monotonic()) < deadline:
            messages = connection.receive_messages(0.05)
            started_count = int((now - start_time) / REPORT_INTERVAL_SECONDS * len(reporters))
            for index, (key, reporter) in enumerate(islice(reporters.items(), started_count)):
                if payload := messages.get(topics.build_reply_topic(key)):
                    reply_count += bool(reporter.handle_reply(payload))
                if report := reporter.build_report(state_fields | {"name": f"idle-{index}"}):
                    connection.publish(topics.build_report_topic(key), report)
        return reply_count

    with connect(idle_site, "roster") as connection:
        connection.subscribe(topics.build_reply_topic("+"))
        yield send_reports


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=100_000, help="a bulk change affects a fifth of them")
    parser.add_argument("--keep", type=Path, help="a directory in which to cache the generated station")
    parser.add_argument("--idle-seconds", type=float, default=100, help="0 skips the idle doors")
    options = parser.parse_args()
    with ExitStack() as exit_stack:
        directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="handgate-bench-")))
        if not (source_path := (options.keep or directory) / str(options.people)).exists():
            generate_station(source_path, options.people)
        shutil.copytree(source_path, directory / "station")
        os.sync()  # A write to a page that is already dirty is not counted.
        broker = exit_stack.enter_context(Broker(directory / "broker"))
        benchmark = ReplicationBenchmark(directory, broker, exit_stack)
        benchmark.measure_first_copy()
        print("With no other change")
        benchmark.measure_revocations()
        benchmark.measure_bulk_changes()
        benchmark.measure_command()
        if options.idle_seconds:
            benchmark.measure_idle_doors(options.idle_seconds)
        benchmark.measure_pending_reads()
        benchmark.print_largest_message()


if __name__ == "__main__":
    main()
