"""The previews and the schedule grid, checked against the decisions of the door."""

import random
import re
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from edge.domain.access_comparison import compare_access
from edge.domain.open_hours import OpenHours
from edge.domain.policy import FACTORS, Access, Group, Rules, evaluate_access
from edge.domain.rule_comparison import DoorMode, LockEffect, SiteRules, compare_rules
from edge.domain.schedule import DAY_NAMES, HOLIDAY, Holiday, Window, parse_window
from edge.domain.schedule_grid import find_allowed_spans, list_grid_days
from edge.domain.settings.door import DoorSettings

ZONE = ZoneInfo("Europe/Berlin")
DOORS = {name: DoorSettings(name=name, time_zone=ZONE.key) for name in ("back", "front")}
NOW = datetime(2030, 6, 4, 12, tzinfo=ZONE)
STEP_MINUTES = 240  # Every random window starts and ends at a multiple of this.
# The holidays lie in the first nine days, so the last seven days are an ordinary week.
INSTANTS = [NOW + timedelta(minutes=minutes) for minutes in range(0, 18 * 1440 + 720, STEP_MINUTES)]
ORDINARY_WEEK_START = INSTANTS[-1].date() - timedelta(6)
MEMBERSHIPS = [Access(), Access(everywhere=True), *(Access(tuple(keys)) for keys in ("a", "b", "ab", "bc"))]
NIGHTS = Rules({"guards": Group(schedule="nights")}, {"nights": (parse_window("mon-fri 22:00-06:00"),)})


def decide_access(rules, access, door, instant):
    return evaluate_access(access, False, set(FACTORS), rules, DOORS[door], instant)


def generate_rules(generator):
    def generate_window():
        start, end = generator.sample(range(0, 1440, STEP_MINUTES), 2)
        return Window(
            tuple(generator.sample([*DAY_NAMES, HOLIDAY], generator.randint(1, 8))), start, end or 1440
        )

    def generate_holiday():
        first_day = NOW.date() + timedelta(generator.randint(-3, 6))
        return Holiday(first_day, first_day + timedelta(generator.randrange(3)))

    return Rules(
        {
            key: Group(generator.choice([(), ("back",), ("front",)]), generator.choice([None, *"xxyy"]))
            for key in generator.sample("abc", generator.randint(2, 3))
        },
        {key: tuple(generate_window() for _ in range(generator.randint(1, 2))) for key in "xy"},
        {str(index): generate_holiday() for index in range(generator.randrange(3))},
    )


def generate_change(generator):
    old, other = generate_rules(generator), generate_rules(generator)
    kind = generator.choice(["groups", "schedules", "holidays"])
    return old, replace(old, **{kind: getattr(other, kind)})


def check_times_text(text, instants):
    """Assert that the ordinary week and each date in `text` are exactly those of `instants`."""
    if text == "at all times":
        assert instants == set(INSTANTS)
        return
    text, described_instants, exact_dates = text.replace("now-", f"{NOW:%H:%M}-"), set(), set()
    for days_text, hours_text in re.findall(r"([A-Z][^;:]*?) (all day|\d\d:[^;]*)", text):
        spans = re.findall(r"(\d\d):00-(\d\d):00", hours_text.replace("all day", "00:00-24:00"))
        hours = {hour for start, end in spans for hour in range(int(start), int(end))}
        if days_text[-1].isdigit():
            dates = {datetime.strptime(days_text, "%a %d %b %Y").date()}
            exact_dates |= dates
        else:
            weekdays = parse_window(f"{days_text} 00:00-24:00").days
            week = (ORDINARY_WEEK_START + timedelta(offset) for offset in range(7))
            dates = {day for day in week if DAY_NAMES[day.weekday()] in weekdays}
        described_instants |= {at for at in INSTANTS if at.date() in dates and at.hour in hours}
    assert described_instants == {
        at for at in instants if at.date() >= ORDINARY_WEEK_START or at.date() in exact_dates
    }
    if "later dates" not in text:
        weekly_times = {(at.weekday(), at.hour) for at in instants if at.date() >= ORDINARY_WEEK_START}
        assert all((at.weekday(), at.hour) in weekly_times for at in instants - described_instants)


@pytest.mark.parametrize("seed", range(40))
def test_access_changes_equal_the_differences_between_decisions(seed):
    generator = random.Random(seed)
    old, new = generate_change(generator)
    transitions = [(access, access) for access in MEMBERSHIPS] + [tuple(generator.sample(MEMBERSHIPS, 2))]
    expected_instants = defaultdict(set)
    for transition in transitions:
        for door in DOORS:
            for instant in INSTANTS:
                is_allowed = decide_access(new, transition[1], door, instant).is_allowed
                if is_allowed != decide_access(old, transition[0], door, instant).is_allowed:
                    expected_instants[transition, door, is_allowed].add(instant)
    texts = {
        (transition, door, change.is_gain): change.times
        for change, affected in compare_access(old, new, transitions, list(DOORS), NOW).items()
        for transition in affected
        for door in change.doors
    }
    assert texts.keys() == expected_instants.keys()
    for key, text in texts.items():
        check_times_text(text, expected_instants[key])


@pytest.mark.parametrize("seed", range(40))
def test_lock_changes_equal_the_differences_between_door_states(seed):
    generator = random.Random(seed)
    old, new = (
        SiteRules(rules, {"front": DoorMode(OpenHours(generator.choice("xxxyz"), generator.random() < 0.5))})
        for rules in generate_change(generator)
    )

    def get_door_state(state, instant):
        """Return 0 for locked, 1 for unlocked after an entry, and 2 for unlocked without one."""
        hours = state.doors["front"].hours
        period = hours.schedule in state.rules.schedules and hours.find_period(state.rules, instant, ZONE)
        return sum(hours.should_unlock(period, entry, None) for entry in (None, instant)) if period else 0

    expected_instants = defaultdict(set)
    for instant in INSTANTS:
        old_state, new_state = get_door_state(old, instant), get_door_state(new, instant)
        if old_state != new_state:
            attended_effect = LockEffect.REQUIRES_ENTRY if old_state else LockEffect.UNLOCKS
            expected_instants[
                (LockEffect.LOCKS, attended_effect, LockEffect.UNLOCKS_UNATTENDED)[new_state]
            ].add(instant)
    texts = dict(compare_rules(old, new, [], NOW).lock_changes.keys())
    assert {effect for effect, text in texts.items() if text} == expected_instants.keys()
    for effect, instants in expected_instants.items():
        check_times_text(texts[effect], instants)
    old_state, new_state = get_door_state(old, NOW), get_door_state(new, NOW)
    assert (LockEffect.UNLOCKS_NOW in texts) == (old_state < new_state == 2)
    assert (LockEffect.LOCKS_NOW in texts) == (old_state > new_state == 0)
    assert LockEffect.MAY_UNLOCK_NOW in texts or (old_state, new_state) != (0, 1)


@pytest.mark.parametrize(
    "mode", [DoorMode(ended_day=NOW.date()), DoorMode(is_locked_down=True)], ids=["ended early", "lockdown"]
)
def test_door_that_is_kept_locked_unlocks_only_later(mode):
    rules = Rules(schedules={"day": (parse_window("daily 08:00-18:00"),)})
    new = SiteRules(rules, {"front": mode._replace(hours=OpenHours("day", True))})
    changes = compare_rules(SiteRules(rules, {"front": mode}), new, [], NOW).lock_changes
    assert changes == {(LockEffect.UNLOCKS_UNATTENDED, "on Mon-Sun 08:00-18:00"): ["front"]}


def test_text_for_today_is_constant_so_that_a_confirmation_stays_valid():
    old = replace(NIGHTS, schedules={"nights": (parse_window("daily 08:00-18:00"),)})
    new = replace(old, holidays={"Flood": Holiday(NOW.date(), NOW.date())})
    for now in (NOW, NOW + timedelta(minutes=1)):
        (change,) = compare_access(old, new, [(Access(("guards",)),) * 2], ["front"], now)
        assert change.times == "on Tue 4 Jun 2030 now-18:00"


def test_yearly_holiday_counts_in_the_first_year_that_it_meets_the_schedule():
    sunday = date(2030, 6, 9)
    new = replace(NIGHTS, holidays={"Fair": Holiday(sunday, sunday, yearly=True)}, lockdown=True)
    (change,) = compare_access(NIGHTS, new, [(Access(("guards",)),) * 2], ["front"], NOW)
    assert not change.is_gain and change.times.startswith(
        "on Mon 9 Jun 2031 22:00-24:00; Tue 10 Jun 2031 00:00-06:00"
    )


@pytest.mark.parametrize("zone_name", ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"])
@pytest.mark.parametrize("today", [date(2030, 3, 30), date(2030, 4, 3), date(2030, 9, 4), date(2030, 10, 2)])
def test_grid_equals_the_decisions_across_holidays_and_clock_changes(zone_name, today):
    door, zone = DoorSettings(time_zone=zone_name), ZoneInfo(zone_name)
    windows = tuple(map(parse_window, ["daily 22:00-02:30", "sun 02:30-04:00", "holidays 23:00-01:00"]))
    rules = replace(
        NIGHTS, schedules={"nights": windows}, holidays={"Fair": Holiday(*[today + timedelta(2)] * 2)}
    )
    for day, holiday, clock_change_minutes in list_grid_days(today, rules.holidays, zone):
        first_instant = datetime.combine(day - timedelta(1), time(), UTC)
        instants = (first_instant + timedelta(minutes=minutes) for minutes in range(0, 3 * 1440, 30))
        day_instants = [instant for instant in instants if instant.astimezone(zone).date() == day]
        expected_minutes = {
            instant.astimezone(zone).hour * 60 + instant.astimezone(zone).minute
            for instant in day_instants
            if evaluate_access(Access(("guards",)), False, {"hand"}, rules, door, instant).is_allowed
        }
        spans = find_allowed_spans(windows, rules.holidays, door, day)
        assert {minute for span in spans for minute in range(*span, 30)} == expected_minutes
        assert clock_change_minutes == 1440 - 30 * len(day_instants)
        assert (holiday == "Fair") == (day == today + timedelta(2))


def test_grid_includes_the_next_holiday_and_the_day_after_it():
    holidays = {"Christmas": Holiday(date(2020, 12, 25), date(2020, 12, 26), yearly=True)}
    assert list_grid_days(NOW.date(), holidays, ZONE)[7:] == [
        (date(2030, 12, 25), "Christmas", 0),
        (date(2030, 12, 27), None, 0),
    ]


@pytest.mark.parametrize(
    ("day", "hour", "expected_reason"),
    [
        (5, 3, "allowed"),
        (5, 23, "holiday"),
        (6, 3, "holiday"),
        (6, 6, "outside_schedule"),
        (6, 22, "allowed"),
    ],
)
def test_denial_names_the_holiday_only_if_it_cancels_the_night(day, hour, expected_reason):
    rules = replace(NIGHTS, holidays={"Fair": Holiday(date(2030, 6, 5), date(2030, 6, 5))})
    decision = decide_access(rules, Access(("guards",)), "front", NOW.replace(day=day, hour=hour))
    assert decision.reason == expected_reason
    assert decision.is_allowed or ("Fair" in decision.why) == (expected_reason == "holiday")
