"""Site membership: this node's keys, and the doors that the station has revoked."""

from edge.domain.fields import DOOR_RULE_KIND
from edge.domain.people import Document
from edge.site import Site
from edge.store.roster.reader import RosterReader
from edge.store.roster.replication_state import get_follower_names
from edge.store.roster.transaction import RosterTransaction
from edge.transport.replication.node_keys import NodeKeys

_DOOR_REMOVED_EVENT = "door_removed"


def load_node_keys(site: Site, role: Document) -> NodeKeys:
    return NodeKeys(site.keys.read(role["secret"]))


def revoke_door(transaction: RosterTransaction, door_key: str) -> None:
    transaction.set_rule(
        DOOR_RULE_KIND,
        door_key,
        (transaction.roster.find_rule(DOOR_RULE_KIND, door_key) or {}) | {"removed": True},
    )
    transaction.log_event(_DOOR_REMOVED_EVENT, key=door_key)


def get_removed_doors(roster: RosterReader) -> frozenset[str]:
    return frozenset(roster.get_rules(DOOR_RULE_KIND).keys() - get_follower_names(roster).keys())
