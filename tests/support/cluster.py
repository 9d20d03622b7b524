"""A station and its doors on a real Mosquitto, stepped explicitly so that a test controls the order."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pytest

from edge.domain.changes import get_data
from edge.domain.fields import SHARED_RULE_KINDS
from edge.operations.backup.archive import open_backup_reader
from edge.operations.backup.restore import restore_backup
from edge.site import Site
from edge.store.roster import record_store
from edge.store.roster.replication_state import FOLLOWER_RULE, STATION_RULE
from edge.transport.mqtt.connection import connect
from edge.transport.replication import follower, reports, station
from edge.transport.replication.replica_status import ReplicaState, list_replica_status
from edge.transport.replication.service import create_replicator
from tests.support import daemon
from tests.support.polling import wait_until
from tests.support.storage import FakeClock, run_cli

HEAD_TOPIC, PAGES_TOPIC = "handgate/roster/+/station/head", "handgate/roster/+/station/pages/+"
POSITION_TOPIC = "handgate/roster/+/station/position"


class ClusterNode:
    """One site with a fake clock. `replicator` is its Station or Follower, or None while disconnected."""

    def __init__(self, path):
        self.path, self.clock, self.replicator, self._exit_stack = path, FakeClock(), None, ExitStack()
        self.site = Site(path, self.clock)

    def run(self, *arguments, **kwargs):
        return run_cli(self.path, *arguments, **kwargs)

    def connect(self):
        self.disconnect()
        role = self.site.roster.find_rule(*STATION_RULE) or self.site.roster.find_rule(*FOLLOWER_RULE)
        self.replicator = create_replicator(
            self.site, self._exit_stack.enter_context(connect(self.site, "roster")), role
        )

    def disconnect(self):
        self._exit_stack.close()
        self.replicator = None

    def wait_for_delivery(self):
        """Wait until this node has received every message that the broker has already accepted for it."""
        # The broker acknowledges the request below only after sending all earlier messages.
        self.replicator._connection.subscribe("unused")

    def open(self):
        self.site = Site(self.path, self.clock)

    def close(self):
        self.disconnect()
        self.site.close()

    def restore_backup(self, backup_path, path=None, archive_path=None):
        """Restore `backup_path` in place, or into `path` to simulate replacement hardware."""
        self.close()
        self.path = path or self.path
        with open_backup_reader(backup_path, "a long passphrase") as parts:
            restore_backup(self.path, "test", parts, archive_path=archive_path)
        self.site = Site(self.path, self.clock)

    @property
    def names(self):
        return {person.name for person in self.site.roster.list_people()}

    @property
    def records(self):
        """The people, with their codes and templates, and the shared rules, as the door reads them."""
        roster = self.site.roster

        def normalise_person(person):
            # A door keeps its last known consent, and lists a hand without a template only if it once had it.
            hands = sorted(hand for hand in roster.get_person_hands(person.id) if hand.template)
            is_consent_known = get_data(record_store.load_record(roster.db, person.id), "consent")
            return hands, replace(
                person,
                last_used=None,
                hands=sorted(hand for hand in person.hands if hand.id in {stored.id for stored in hands}),
                cards=sorted(person.cards),
                lost_cards=sorted(person.lost_cards),
                unlisted_cards=sorted(person.unlisted_cards),
                **dict.fromkeys([] if is_consent_known else ["consent", "consented", "consent_taken_by"]),
            )

        people = list(map(normalise_person, roster.list_people()))
        codes = roster.db.fetch_all("SELECT hash, person, duress FROM codes ORDER BY hash")
        return people, codes, [roster.get_rules(kind) for kind in SHARED_RULE_KINDS]


def poll_nodes(nodes):
    """Run one replication step on each connected node. Each step waits up to 5 ms for a message."""
    for node in nodes:
        if node.replicator:
            node.replicator.run_step(0.005)


class Cluster:
    def __init__(self, directory, broker):
        self._directory, self._broker, self.nodes = directory, broker, []
        self.station = self.create_node("front")
        self.station_code = self.station.run("doors", "station").out

    def create_node(self, name, **extra_settings):
        settings = daemon.FAST_SETTINGS | self._broker.settings | {"door.name": name} | extra_settings
        Site.create(self._directory / name, simulated=True, settings=settings).close()
        self.nodes.append(ClusterNode(self._directory / name))
        return self.nodes[-1]

    def add_door(self, name):
        door = self.create_node(name)
        self.station.run("doors", "add", door.run("doors", "join", self.station_code).out)
        return door

    def connect(self):
        for node in self.nodes:
            node.connect()

    def step(self, count=1):
        """Run `count` replication steps on each connected node in turn, and wait for message delivery."""
        for node in self.nodes * count:
            if node.replicator:
                node.wait_for_delivery()
                node.replicator.run_step(0)
                node.replicator._connection.wait_for_acks()

    def step_until(self, condition):
        wait_until(condition, before_poll=lambda: poll_nodes(self.nodes))

    def step_until_idle(self):
        """Step until no connected node has work left, twice in a row, so that each has read the others."""
        for _ in range(2):
            wait_until(
                lambda: not any(node.replicator and node.replicator.is_busy for node in self.nodes),
                before_poll=self.step,
            )
            self.step()

    @property
    def states(self):
        statuses = list_replica_status(self.station.site.roster, self.station.clock.now())
        return {status.door: status.state for status in statuses}

    def wait_for_sync(self, *doors):
        """Step until the station reports `doors` as up to date, and assert that their records match."""
        names = [door.site.config.door.name for door in doors]
        self.step_until(lambda: all(self.states.get(name) is ReplicaState.UP_TO_DATE for name in names))
        for door in doors:
            assert door.records == self.station.records, f"{door.records} != {self.station.records}"


@contextmanager
def run_fast_cluster(directory, broker):
    """Yield a Cluster with short retry intervals and a low scrypt cost for backups."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(station, "_MIN_REPUBLISH_SECONDS", 0.1)
        patch.setattr(follower, "_RETURN_INTERVAL_SECONDS", 0.1)
        patch.setattr(follower, "_MIN_MISMATCH_SECONDS", 0.1)
        patch.setattr(reports, "_RETRY_SECONDS", 0.1)
        patch.setattr("edge.operations.backup.archive.COST", 4)
        cluster = Cluster(directory, broker)
        try:
            yield cluster
        finally:
            for node in cluster.nodes:
                node.close()
