"""The access decision for an identified person, which both the door and `explain` use."""

from collections.abc import Set
from dataclasses import replace
from datetime import datetime

from edge.domain.door_conditions import DoorConditions
from edge.domain.people import Factor, Person
from edge.domain.policy import PolicyDecision, evaluate_access
from edge.domain.settings.door import DoorSettings
from edge.site import Site
from edge.site.time_zone import UnknownTimeZoneError, apply_station_time_zone
from edge.store.roster.rules import parse_access, read_rules

RECORD_CORRUPT = "record_damaged"


def decide_access(
    site: Site,
    conditions: DoorConditions,
    person_id: str,
    factors: Set[Factor],
    instant: datetime,
    credential_ids: Set[str] = frozenset(),
    is_locked_down: bool | None = None,
) -> tuple[Person | None, PolicyDecision]:
    """Return the person, and the decision for `factors` at `instant` at a door in `conditions`.

    The roster is read with its pending changes. `credential_ids` are the presented credentials.
    `is_locked_down` overrides the roster's lockdown state, for another door. The person is None if the person
    was erased, or if access is denied before the person's record is read.
    """
    if conditions.blocking_fault:
        return None, PolicyDecision("database_damaged", conditions.blocking_fault)
    if conditions.is_upgrading:  # A rollback would remove the grant from the log.
        return None, PolicyDecision("upgrading", "a new release is on probation")
    if not site.roster.db.has_valid_rows([person_id]):
        return None, PolicyDecision(RECORD_CORRUPT, "their record or a rule is corrupt")
    with site.roster.effective_snapshot(person_id):
        person, rules = site.roster.find_person(person_id), read_rules(site.roster)
    if person is None:
        return None, PolicyDecision("erased", "they have just been erased")
    if not credential_ids <= person.credential_ids:
        return person, PolicyDecision("credential_removed", "the credential has just been removed")
    if is_locked_down is not None:
        rules = replace(rules, lockdown=is_locked_down)
    door, is_zone_known = resolve_door_settings(site, conditions)
    trusted_time = instant if conditions.is_clock_trusted and is_zone_known else None
    decision = evaluate_access(
        parse_access(person.access), person.suspended, factors, rules, door, trusted_time
    )
    output_denial = conditions.find_output_denial(bool(person.cards)) if decision.is_allowed else None
    return person, output_denial or decision


def resolve_door_settings(site: Site, conditions: DoorConditions) -> tuple[DoorSettings, bool]:
    """Return (the settings by which the door in `conditions` decides, whether its time zone is known)."""
    door = site.config.door.model_copy(
        update={"name": conditions.name, "method": conditions.method, "time_zone": conditions.time_zone}
    )
    try:
        return apply_station_time_zone(door, site.roster), True
    except UnknownTimeZoneError:
        return door, False
