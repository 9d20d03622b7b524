"""Benchmark replication between three daemons and one Mosquitto broker.

Usage: `python scripts/bench_building.py [PEOPLE]`
"""

import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from edge.domain.events import StoredEvent
from edge.operations import doors, modes
from edge.operations.site_events import create_event_reader
from edge.site import Site
from edge.store.log.reader import EventFilter
from edge.tools.process import spawn_daemon
from edge.transport.control import client
from edge.transport.replication.replica_status import ReplicaState, list_replica_status
from scripts.generate_people import add_synthetic_people
from tests.support.daemon import FAST_SETTINGS, enrol_drawn_hand, get_frames, read_memory_mb
from tests.support.mosquitto import Broker, Subscriber

ROUND_COUNT = 5
TIMEOUT_SECONDS = 900


def measure_wait_seconds(condition: Callable[[], object], description: str) -> float:
    """Poll `condition` until it is true, and return the elapsed seconds.

    After `TIMEOUT_SECONDS`, exit with an error that includes `description`.
    """
    start_time = time.monotonic()
    while not condition():
        if time.monotonic() - start_time > TIMEOUT_SECONDS:
            sys.exit(f"timed out after {TIMEOUT_SECONDS} s waiting for {description}")
        time.sleep(0.01)
    return time.monotonic() - start_time


def present_hand(door: Site, hand_id: int) -> str:
    """Present the synthetic hand `hand_id` at `door`, and return the reason of the decision."""
    return str(client.send_request(door, "sim_present", get_frames(hand_id), stay_seconds=0.1).get("reason"))


def present_hand_at_doors(sites: list[Site], hand_id: int) -> list[str]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(partial(present_hand, hand_id=hand_id), sites))


class ClusterBenchmark:
    """A station and two follower doors, each with its own daemon process."""

    def __init__(self, directory: Path, broker: Broker, exit_stack: ExitStack) -> None:
        self._directory, self._broker, self._exit_stack = directory, broker, exit_stack
        self._daemon_stacks: dict[Site, ExitStack] = {}
        self.station = self._create_site("front")
        self.start_daemon(self.station)
        self.doors = [self.add_door(name) for name in ("side", "back")]
        for door in self.doors:
            self.start_daemon(door)
        self.wait_for_replication()

    def _create_site(self, name: str) -> Site:
        settings = FAST_SETTINGS | self._broker.settings | {"door.name": name, "door.wait_seconds": 0}
        settings |= {"door.retry_seconds": 0, "mqtt.ca_file": "broker.pem"}
        site = self._exit_stack.enter_context(
            Site.create(self._directory / name, simulated=True, settings=settings)
        )
        (site.path / "broker.pem").symlink_to(self._broker.certificate)
        return site

    def add_door(self, name: str) -> Site:
        door = self._create_site(name)
        station_code = doors.enable_station_role(self.station, "bench")
        door_code = doors.join_station(door, "bench", station_code, replace=False)
        doors.add_door(self.station, "bench", door_code)
        return door

    def start_daemon(self, door: Site) -> None:
        self._daemon_stacks[door] = self._exit_stack.enter_context(ExitStack())
        self.latest_process = self._daemon_stacks[door].enter_context(spawn_daemon(door))

    def stop_daemon(self, door: Site) -> None:
        self._daemon_stacks.pop(door).close()

    def wait_for_replication(self) -> float:
        """Wait until the station reports that every door is up to date, and return the elapsed seconds."""

        def is_up_to_date() -> bool:
            statuses = list_replica_status(self.station.roster, self.station.clock.now())
            return all(status.state is ReplicaState.UP_TO_DATE for status in statuses)

        return measure_wait_seconds(is_up_to_date, "every door to be up to date")

    def time_enrolment(self, first_hand_id: int) -> None:
        """Print the time from an enrolment at the station until both followers grant the enrolled hand.

        Each round enrols the next hand, starting from `first_hand_id`.
        """

        def is_granted(hand_id: int) -> bool:
            return set(present_hand_at_doors(self.doors, hand_id)) == {"match"}

        durations = []
        for hand_id in range(first_hand_id, first_hand_id + ROUND_COUNT):
            get_frames(hand_id)  # Fills the cache, so that drawing the hand is not timed.
            enrol_drawn_hand(self.station, hand_id)
            durations.append(measure_wait_seconds(partial(is_granted, hand_id), "a grant at both doors"))
        print(
            f"{self.station.roster.count_people():,} people: enrolled to granted at both other doors: "
            f"median {statistics.median(durations):.2f} s, worst {max(durations):.2f} s of {ROUND_COUNT}"
        )

    def time_erasure(self, hand_id: int) -> None:
        """Erase the owner of `hand_id` while a follower is stopped; time the erasure after its restart."""
        door, person_id = self.doors[0], self.station.roster.get_person_by_name(f"Hand {hand_id}").id
        self.stop_daemon(door)
        with self.station.roster.change("test") as change:
            change.erase_person(person_id)
        measure_wait_seconds(
            lambda: not self.doors[1].roster.find_person(person_id), "the erasure at the running door"
        )
        assert door.roster.find_person(person_id)
        self.start_daemon(door)
        elapsed_seconds = measure_wait_seconds(
            lambda: not door.roster.find_person(person_id), "the erasure at the restarted door"
        )
        reasons = present_hand(door, hand_id), present_hand(door, hand_id + 1)
        assert reasons == ("no_match", "match"), reasons
        print(f"a door that was off refuses an erased person {elapsed_seconds:.2f} s after it is ready")

    def time_lockdown_and_forwarding(self, hand_id: int) -> None:
        """Print the time to confirm a site lockdown, and to forward a grant of `hand_id` to the station."""
        lockdown_durations, forwarding_durations = [], []
        event_filter = EventFilter(
            ["granted"], self.station.roster.get_person_by_name(f"Hand {hand_id}").id, door="side"
        )

        def is_forwarded(grants: list[StoredEvent]) -> bool:
            return create_event_reader(self.station).get_latest(1, event_filter) == grants

        for _ in range(ROUND_COUNT):
            for is_enabled in (True, False):
                start_time = time.monotonic()
                modes.set_site_lockdown(self.station, "bench", is_enabled)
                assert all(door.confirmed for door in modes.wait_for_confirmations(self.station, 60))
                lockdown_durations += [time.monotonic() - start_time] * is_enabled
            assert present_hand(self.doors[0], hand_id) == "match"
            grants = self.doors[0].audit.get_latest(1, event_filter)
            measure_wait_seconds(partial(is_forwarded, grants), "the grant to reach the station")
            forwarding_durations.append((self.station.clock.now() - grants[0].instant).total_seconds())
        for label, durations in (
            ("a lockdown is confirmed", lockdown_durations),
            ("the station has a grant", forwarding_durations),
        ):
            print(
                f"{self.station.roster.count_people():,} people: {label} after: "
                f"median {statistics.median(durations):.2f} s, worst {max(durations):.2f} s of {ROUND_COUNT}"
            )

    def time_broker_outage(self, hand_id: int) -> None:
        """Kill the broker, present `hand_id`, restart the broker, and time the delivery of all events.

        Each door's CA file is removed until the subscriber has reconnected, which stops the doors from
        publishing earlier. The subscriber therefore misses no event, as if it had a persistent session.
        """
        sites = [self.station, *self.doors]
        first_seqs = [site.audit.get_last_seq() + 1 for site in sites]
        with self._broker.open_subscriber() as first_subscriber:
            reasons = present_hand_at_doors(sites, hand_id)
            self._broker.kill()
        for _ in range(ROUND_COUNT):
            reasons += present_hand_at_doors(sites, hand_id)
        expected_events = {
            (site.config.door.name, seq)
            for site, first_seq in zip(sites, first_seqs, strict=True)
            for seq in range(first_seq, site.audit.get_last_seq() + 1)
        }
        for site in sites:
            (site.path / "broker.pem").unlink()
        self._broker.start()
        with self._broker.open_subscriber() as second_subscriber:
            for site in sites:
                (site.path / "broker.pem").symlink_to(self._broker.certificate)
            elapsed_seconds = measure_wait_seconds(
                lambda: (
                    expected_events
                    <= {*list_received_events(first_subscriber), *list_received_events(second_subscriber)}
                ),
                "every event to be published",
            )
        for name in {name for name, _ in expected_events}:
            seqs = [seq for door, seq in list_received_events(second_subscriber) if door == name]
            assert seqs == sorted(seqs)
        print(
            f"broker killed: hands answered {dict(Counter(reasons))}; "
            f"all {len(expected_events)} events arrived, in order, {elapsed_seconds:.1f} s after its return"
        )

    def time_bulk_replication(self, person_count: int) -> None:
        add_synthetic_people(self.station, person_count)
        print(
            f"{person_count:,} people added at once reach both doors in {self.wait_for_replication():.1f} s"
        )

    def time_new_door(self) -> None:
        door, start_time = self.add_door("new"), time.monotonic()
        self.start_daemon(door)
        self.wait_for_replication()
        assert present_hand(door, 2) == "match"
        print(
            f"a new door starts, takes {door.roster.count_people():,} people and grants in "
            f"{time.monotonic() - start_time:.1f} s, "
            f"at a peak of {read_memory_mb(self.latest_process, peak=True):.0f} MB"
        )


def list_received_events(subscriber: Subscriber) -> list[tuple[str, int]]:
    """Return the (door name, sequence number) of each event that `subscriber` received, in arrival order."""
    return [(event["door"], event["seq"]) for event in subscriber.get_documents("handgate/doors/+/events")]


def main(person_count: int) -> None:
    with ExitStack() as exit_stack:
        directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
        benchmark = ClusterBenchmark(
            directory, exit_stack.enter_context(Broker(directory / "broker")), exit_stack
        )
        benchmark.time_enrolment(first_hand_id=1)
        benchmark.time_broker_outage(hand_id=1)
        sites = [benchmark.station, *benchmark.doors]
        measure_wait_seconds(
            lambda: not any(client.get_status(site)["faults"] for site in sites), "the faults to clear"
        )
        benchmark.time_bulk_replication(person_count)
        benchmark.time_enrolment(first_hand_id=1 + ROUND_COUNT)
        benchmark.time_lockdown_and_forwarding(hand_id=1)
        benchmark.time_erasure(hand_id=1)
        benchmark.time_new_door()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
