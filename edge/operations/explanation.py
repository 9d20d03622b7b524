"""Explaining the access decision for one person, door and time, with the decisions logged near that time."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import combinations

from edge.clock import format_timestamp
from edge.domain.datetime_parser import DateTimeParser, TimeRange
from edge.domain.door import Mode
from edge.domain.events import StoredEvent
from edge.domain.people import Factor
from edge.domain.policy import (
    FACTORS,
    PolicyDecision,
    format_factors,
    get_effective_method,
    has_sufficient_factors,
)
from edge.domain.settings.door import Method
from edge.operations.access import find_missing_factor, get_access
from edge.operations.decision import decide_access, resolve_door_settings
from edge.operations.door_state import KnownDoorState, read_local_state, read_remote_state
from edge.operations.event_search import EventFilter, SiteEventSearch
from edge.operations.rules import resolve_door_name
from edge.site import Site

_SEARCH_MARGIN = timedelta(minutes=30)
_MAX_PAST_EVENTS = 10
_UNLOCK_CAUSES: dict[str | None, str] = {
    Mode.FIRE: "the fire input",
    Mode.HELD: "a hold",
    Mode.OPEN_HOURS: "its opening hours",
}


@dataclass(frozen=True)
class AccessExplanation:
    door: str
    instant: datetime
    method: Method
    decision: PolicyDecision
    # The person's combinations that satisfy `method`, such as ["hand", "card+code"], whatever the decision.
    accepted_factors: list[str]
    granted_factors: list[str]  # The combinations that the door grants. Each has no needless factor.
    denials: dict[str, PolicyDecision]  # By combination, for those of `accepted_factors` that it denies.
    unknowns: list[str]  # A sentence for each assumption behind the decision.
    notes: list[str]  # Sentences about the door's state that do not change the decision.
    # The logged decisions, for a time in the past: the current rules may differ from the rules of that time.
    past_events: list[StoredEvent] | None
    is_stopped: bool  # Whether the door's daemon is known not to run. `decision` then applies once it does.

    @property
    def relevant_factors(self) -> list[str]:
        """The combinations that the door grants or, if there are none, those that `method` requires."""
        return self.granted_factors or self.accepted_factors

    @property
    def other_denials(self) -> dict[str, PolicyDecision]:
        """The `denials` that differ from `decision`."""
        return {factors: denial for factors, denial in self.denials.items() if denial != self.decision}


def explain_access(
    site: Site, person_id: str, time_text: str | None = None, door_text: str | None = None
) -> AccessExplanation:
    """Return the door's decision for each combination of factors that `person_id` can present.

    `time_text` and `door_text` are unparsed input, and default to the current time and the local door. The
    door's faults and throttles count only for the current time.
    """
    with site.roster.effective_snapshot(person_id):
        person, now = site.roster.get_person(person_id), site.clock.now()
        pin_length = site.roster.find_pin_length(person_id)
    door_name = site.config.door.name if door_text is None else resolve_door_name(site, door_text)
    is_local = door_name == site.config.door.name
    state = read_local_state(site, person_id) if is_local else read_remote_state(site, door_name)
    door, access = resolve_door_settings(site, state.conditions)[0], get_access(person)
    time_range = (
        None if time_text is None else DateTimeParser(now, door.zone, "forward").parse_start(time_text)
    )
    if time_range and time_range.start.timestamp() <= now.timestamp() <= time_range.end.timestamp():
        time_range = None
    instant = time_range.start if time_range else now.astimezone(door.zone)
    conditions = state.conditions.clear_transient_state() if time_range else state.conditions

    def decide_factors(factors: frozenset[Factor]) -> PolicyDecision:
        return decide_access(
            site, conditions, person_id, factors, instant, is_locked_down=state.is_locked_down
        )[1]

    usable_factors = sorted(person.factors.intersection(conditions.readable_factors))
    decisions = {
        factors: conditions.find_input_denial(factors, pin_length) or decide_factors(factors)
        for factor_count in (1, 2)
        for factors in map(frozenset, combinations(usable_factors, factor_count))
        if has_sufficient_factors(factors, access, door)
    }
    accepted = _omit_supersets(list(decisions))
    granted = _omit_supersets([factors for factors, decision in decisions.items() if decision.is_allowed])
    # A denial that every combination would meet takes precedence over one that affects only some.
    decision = decide_factors(frozenset(FACTORS))
    if decision.is_allowed and not granted:
        decision = find_missing_factor(site, person, conditions) or decisions[accepted[0]]
    unknowns = list(state.unknowns)
    if (
        person.has_code
        and not pin_length
        and (conditions.short_pin_lengths or conditions.throttled_pin_lengths)
    ):
        unknowns.append("Their PIN's length is not known, and the door refuses PINs of some lengths alone.")
    is_past = instant.timestamp() < now.timestamp()
    return AccessExplanation(
        door=door_name,
        instant=instant,
        method=get_effective_method(access, door),
        decision=decision,
        accepted_factors=list(map(format_factors, accepted)),
        granted_factors=list(map(format_factors, granted)),
        denials={
            format_factors(factors): decisions[factors] for factors in accepted if factors not in granted
        },
        is_stopped=state.is_stopped,
        unknowns=unknowns,
        notes=_list_notes(state, is_now=time_range is None),
        past_events=_find_events(site, person_id, door_name, time_range) if time_range and is_past else None,
    )


def _omit_supersets(factor_sets: list[frozenset[Factor]]) -> list[frozenset[Factor]]:
    return [factors for factors in factor_sets if not any(other < factors for other in factor_sets)]


def _list_notes(state: KnownDoorState, is_now: bool) -> list[str]:
    conditions, notes = state.conditions, []
    if is_now and (cause := _UNLOCK_CAUSES.get(state.mode)):
        notes.append(f"The door is unlocked just now by {cause}, so anyone can walk in.")
    if conditions.has_panel:
        notes.append("The door only sends their card number to the access panel, which has the last word.")
    if conditions.faults:
        suffix = "" if is_now else " This answer leaves them out."
        notes.append(f"The door's faults just now: {', '.join(conditions.faults)}.{suffix}")
    if not (is_now or conditions.is_clock_trusted):
        notes.append("The clock is not trusted just now. Until it is, everyone with time limits is refused.")
    return notes


def _find_events(site: Site, person_id: str, door_name: str, time_range: TimeRange) -> list[StoredEvent]:
    margin = timedelta() if time_range.is_date_range else _SEARCH_MARGIN
    period = time_range.start.astimezone(UTC) - margin, time_range.end.astimezone(UTC) + margin
    since, until = map(format_timestamp, period)
    event_filter = EventFilter(["granted", "denied"], person_id, since, until, door_name)
    return SiteEventSearch(site).log.get_latest(_MAX_PAST_EVENTS, event_filter)
