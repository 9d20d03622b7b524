"""Setting up an enrolment station, and adding and removing follower doors.

Each operation is stored as a logged change to a roster rule.
"""

from edge.domain.fields import DOOR_RULE_KIND, REPLICATED_RULE_KINDS
from edge.errors import ConflictError, NotFoundError
from edge.site import Site
from edge.store.roster.replication_state import (
    FOLLOWER_RULE,
    STATION_RULE,
    get_follower_names,
)
from edge.store.roster.transaction import RosterTransaction
from edge.transport.replication.membership import get_removed_doors, load_node_keys, revoke_door
from edge.transport.replication.node_keys import encode_pairing_code, parse_pairing_code

MAX_DOORS = 200
_MEMBER_KEY_PREFIX = "member"


def enable_station_role(site: Site, actor: str) -> str:
    """Make this door an enrolment station and return its pairing code. The call is idempotent."""
    _require_broker(site)
    with site.roster.change(actor) as change:
        if site.roster.find_rule(*FOLLOWER_RULE):
            raise ConflictError("this door follows another station: run `handgate doors leave` first")
        if not (role := site.roster.find_rule(*STATION_RULE)):
            change.set_rule(*STATION_RULE, role := {"secret": site.keys.add_key(_MEMBER_KEY_PREFIX)})
    station_keys = load_node_keys(site, role)
    return encode_pairing_code(site.config.door.name, station_keys.signing_key, station_keys.public_key)


def join_station(site: Site, actor: str, station_code: str, replace: bool) -> str:
    """Make this door a follower of the station in `station_code`, and return this door's pairing code.

    The call is idempotent. `replace` permits the deletion of the local people and rules.
    """
    station_name, (signing_key, key) = parse_pairing_code(station_code, 2, "station")
    _require_broker(site)
    with site.roster.change(actor, is_replication=True) as change:
        role, station_role = site.roster.find_rule(*FOLLOWER_RULE), site.roster.find_rule(*STATION_RULE)
        if station_role and (
            get_follower_names(site.roster) or load_node_keys(site, station_role).public_key == key
        ):
            raise ConflictError("this is an enrolment station: run `handgate doors join` on the other door")
        if role and role["signing_key"] != signing_key:
            raise ConflictError("this door follows another station: run `handgate doors leave` first")
        if station_name == site.config.door.name:
            raise ConflictError(
                f"the station is called {station_name} too: change door.name in this door's settings"
            )
        if not role:
            _clear_local_roster(change, replace)
            role = {
                "station": station_name,
                "signing_key": signing_key,
                "key": key,
                "secret": site.keys.add_key(_MEMBER_KEY_PREFIX),
            }
            change.set_rule(*FOLLOWER_RULE, role)
    if station_role:
        site.keys.destroy_key(station_role["secret"])
    return encode_pairing_code(site.config.door.name, load_node_keys(site, role).public_key)


def _clear_local_roster(change: RosterTransaction, replace: bool) -> None:
    """Delete the local people, groups, schedules and holidays in `change` when this door joins a station.

    A follower could not suspend or erase local people later. Raise `ConflictError` if there is anything to
    delete and `replace` is false.
    """
    roster = change.roster
    person_count = roster.count_people()
    rule_count = sum(len(roster.get_rules(kind)) for kind in REPLICATED_RULE_KINDS)
    if (person_count or rule_count) and not replace:
        raise ConflictError(
            f"joining destroys the people ({person_count:,}) and the groups, schedules and holidays "
            f"({rule_count:,}) here: make a backup, then add --replace"
        )
    change.discard_shared_data("joined_site")
    if roster.find_rule(*STATION_RULE):  # The caller has checked that this station has no followers.
        change.remove_rule(*STATION_RULE)


def detach_from_station(site: Site, actor: str) -> None:
    """Stop following the station, and delete the replicated people and rules.

    The replicated data would no longer receive the station's erasures and suspensions.
    """
    with site.roster.change(actor, is_replication=True) as change:
        if not (role := site.roster.find_rule(*FOLLOWER_RULE)):
            raise ConflictError("this door follows no station")
        change.discard_shared_data("left_site")
        change.remove_rule(*FOLLOWER_RULE)
    site.keys.destroy_key(role["secret"])


def add_door(site: Site, actor: str, join_code: str) -> str:
    """Register the door in `join_code` as a follower of this station, and return the door's name."""
    name, (key,) = parse_pairing_code(join_code, 1, "join")
    _require_station(site)
    with site.roster.change(actor) as change:
        other_names = [
            door_name for door_key, door_name in get_follower_names(site.roster).items() if door_key != key
        ]
        if key in get_removed_doors(site.roster):
            raise ConflictError(f"{name} was removed, and needs a new key: on it, leave and join again")
        if name in (*other_names, site.config.door.name):
            raise ConflictError(f"there is already a door called {name}: remove that, or rename this one")
        if len(other_names) >= MAX_DOORS:
            raise ConflictError(f"a station serves at most {MAX_DOORS} doors")
        change.set_rule(DOOR_RULE_KIND, key, {"name": name})
    return name


def remove_door(site: Site, actor: str, name: str) -> None:
    _require_station(site)
    with site.roster.change(actor, person_ids=[], nonblocking=True) as change:
        follower_names = get_follower_names(site.roster)
        keys = [key for key, door_name in follower_names.items() if door_name == name.strip().lower()]
        if not keys:
            raise NotFoundError(f"there is no door called {name}: `handgate doors list` shows them")
        for key in keys:
            revoke_door(change, key)


def _require_broker(site: Site) -> None:
    if not site.config.mqtt.host:
        raise ConflictError(f"doors share a roster through a broker: set mqtt.host in {site.paths.config}")


def _require_station(site: Site) -> None:
    if not site.roster.find_rule(*STATION_RULE):
        raise ConflictError("this is not an enrolment station: `handgate doors station` makes it one")
