"""Generation of a simulated demo site with fictitious people and two weeks of events."""

import random
import secrets
from collections.abc import Iterator, Mapping
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import get_args

from edge.clock import Clock, format_timestamp
from edge.domain.events import DENIED, GRANTED, NewEvent
from edge.domain.operators import Role
from edge.domain.schedule import Holiday
from edge.operations import credentials, doors, operators, people, rules
from edge.operations.enrolment import enrol_captures
from edge.site import Site
from edge.tools.demo_hands import draw_enrolment_captures
from edge.tools.simulated_doors import link_simulated_door

HAND_COUNT, DURESS_PIN = 8, "9110911"
EXPIRED_PERSON_NUMBER, SUSPENDED_PERSON_NUMBER = 6, 7
_PERSON_COUNT, _HISTORY_DAYS, _ACTOR = 40, 14, "console:manager"
_SETTINGS: dict[str, object] = {"door.name": "front", "door.method": "any", "door.unlock_seconds": 3}
# The relative event frequency for each hour of the day.
_HOURLY_WEIGHTS = (0, 0, 0, 0, 0, 0, 4, 9, 8, 4, 3, 3, 6, 5, 3, 3, 5, 10, 12, 8, 4, 2, 0, 0)
_DENIAL_REASONS = (
    "no_match",
    "no_match",
    "fingers_not_found",
    "fingers_not_found",
    "out_of_frame",
    "unknown_code",
)


def get_card_number(person_number: int) -> str:
    return f"{1_000_000 + person_number:010}"


def create_demo_site(path: Path, hand_count: int = HAND_COUNT) -> dict[Role, str]:
    """Create the demo site at `path`, and enrol synthetic hand N for person N, from 1 to `hand_count`.

    Return each operator's password by role. Each operator's name is the same as the role.
    """
    with Site.create(path, simulated=True, settings=_SETTINGS) as site:
        _add_rules(site)
        person_ids = [
            _add_person(site, person_number, hand_count) for person_number in range(1, _PERSON_COUNT + 1)
        ]
        credentials.set_code(site, _ACTOR, person_ids[0], DURESS_PIN, duress=True)
        people.set_suspended(site, _ACTOR, [person_ids[SUSPENDED_PERSON_NUMBER - 1]], True)
        passwords = {role: secrets.token_urlsafe(9) for role in get_args(Role)}
        for role, password in passwords.items():
            operators.add_operator(site, "demo", role, role, password.__str__)
        active_ids = [
            person_id
            for person_number, person_id in enumerate(person_ids[:-4], 1)
            if person_number not in (EXPIRED_PERSON_NUMBER, SUSPENDED_PERSON_NUMBER)
        ]
        site.audit.append_all(
            sorted(
                _generate_history(site, active_ids, person_ids[:hand_count]),
                key=lambda entry: str(entry.time),
            )
        )
        site.roster.record_uses(site.audit.get_last_grant_times())
    return passwords


def add_side_door(station: Site, path: Path, broker_settings: Mapping[str, object]) -> None:
    """Make `station` an enrolment station, and create its follower "side" at `path`."""
    station.change_settings(broker_settings)
    with Site.create(
        path, simulated=True, settings=_SETTINGS | {"door.name": "side", **broker_settings}
    ) as side:
        station_code = doors.enable_station_role(station, "demo")
        doors.add_door(station, "demo", doors.join_station(side, "demo", station_code, replace=False))
        link_simulated_door(station, side)


def _add_rules(site: Site) -> None:
    rules.set_schedule(site, _ACTOR, "Club hours", ["mon-fri 06:00-22:00", "sat,sun 08:00-20:00"])
    rules.set_schedule(site, _ACTOR, "Off-peak", ["mon-fri 09:00-16:00", "sat,sun,holiday 12:00-18:00"])
    for name, schedule in {"Members": None, "Off-peak": "Off-peak", "Visitors": None}.items():
        rules.set_group(site, _ACTOR, name, schedule=schedule, reception=True)
    rules.set_group(site, _ACTOR, "Staff")
    rules.set_group(site, _ACTOR, "Cleaners", schedule="Club hours")
    new_year = date(Clock().now().year, 1, 1)
    rules.add_holiday(site, _ACTOR, "New Year's Day", Holiday(new_year, new_year, yearly=True))


def _add_person(site: Site, person_number: int, hand_count: int) -> str:
    group = "Staff" if person_number % 10 == 3 else "Off-peak" if person_number % 9 == 0 else "Members"
    days_until_expiry = -3 if person_number == EXPIRED_PERSON_NUMBER else 5 + person_number * 37 % 300
    expires = None if group == "Staff" else site.clock.now().date() + timedelta(days_until_expiry)
    name = f"Demo Person {person_number:02}"
    person_id = people.add_person(
        site, _ACTOR, name, f"D{person_number:03}", groups=[group], expires=expires
    ).id
    if person_number <= hand_count:
        captures = draw_enrolment_captures(person_number)
        enrol_captures(site, _ACTOR, person_id, captures, "a drawn hand in the demo")
    if person_number <= _PERSON_COUNT - 4:
        credentials.add_card(site, _ACTOR, person_id, get_card_number(person_number))
    return person_id


def _generate_history(site: Site, active_ids: list[str], enrolled_ids: list[str]) -> Iterator[NewEvent]:
    """Yield random grants and denials, with more denials in the last days to simulate a dirty window.

    Each grant is for one of `active_ids`: by hand if the person is in `enrolled_ids`, otherwise by card.
    """
    rng, now = random.Random(0), site.clock.now().astimezone(site.zone)
    for days_ago in range(_HISTORY_DAYS):
        midnight = datetime.combine(now.date() - timedelta(days_ago), time(), now.tzinfo)
        blur_reasons = ["too_little_texture"] * max(0, 14 - 3 * days_ago)
        grant_reasons = [""] * rng.randint(*(35, 50) if midnight.weekday() > 4 else (65, 90))
        for reason in grant_reasons + blur_reasons + rng.choices(_DENIAL_REASONS, k=rng.randint(3, 8)):
            timestamp = midnight + timedelta(hours=rng.choices(range(24), _HOURLY_WEIGHTS)[0] + rng.random())
            person_id = None if reason else rng.choice(active_ids)
            detail = {"method": "hand" if reason or person_id in enrolled_ids else "card"}
            if timestamp < now:
                event_type, reason = (DENIED, reason) if reason else (GRANTED, "match")
                yield NewEvent(
                    event_type,
                    person_id,
                    reason,
                    detail=detail,
                    time=format_timestamp(timestamp),
                    clock_trusted=True,
                )
