"""The daemon's replication service, which runs as station or follower according to the roster."""

from collections.abc import Callable

from edge.domain.people import Document
from edge.site import Site
from edge.store.roster.replication_state import FOLLOWER_RULE, STATION_RULE
from edge.transport import ContinueCallback
from edge.transport.mqtt.connection import MqttConnection, connect
from edge.transport.replication.follower import Follower
from edge.transport.replication.membership import load_node_keys
from edge.transport.replication.reports import ConditionGetter
from edge.transport.replication.station import Station
from edge.transport.replication.wire import ReplicationTopics

_POLL_SECONDS = 0.1
_IDLE_POLL_SECONDS = 0.5


def run_replication(
    set_fault: Callable[[str | None], None],
    get_condition: ConditionGetter,
    site: Site,
    should_continue: ContinueCallback,
) -> None:
    """Wait until the roster assigns a role, then replicate until the role changes or the daemon stops."""

    def get_role() -> Document | None:
        return site.roster.find_rule(*STATION_RULE) or site.roster.find_rule(*FOLLOWER_RULE)

    while not (role := get_role()):
        set_fault(None)
        if not should_continue(_IDLE_POLL_SECONDS):
            return
    with connect(site, "roster", _build_will(site, role), retain_will=False) as connection:
        replicator = create_replicator(site, connection, role, get_condition)
        while should_continue() and get_role() == role:
            replicator.run_step(_POLL_SECONDS)
            set_fault(replicator.get_fault())


def _build_will(site: Site, role: Document) -> tuple[str, str] | None:
    if "station" not in role:  # Only a follower's role names a station.
        return None
    topics = ReplicationTopics(site.config.mqtt.prefix, role["signing_key"])
    return topics.build_will_topic(load_node_keys(site, role).public_key), "offline"


def create_replicator(
    site: Site, connection: MqttConnection, role: Document, get_condition: ConditionGetter = dict
) -> Station | Follower:
    keys = load_node_keys(site, role)
    return (
        Follower(site, connection, keys, role, get_condition)
        if "station" in role
        else Station(site, connection, keys)
    )
