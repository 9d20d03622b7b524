from dataclasses import replace
from datetime import UTC, date, datetime
from functools import partial

import pytest

from edge.domain.policy import Access, Group, Rules, evaluate_access
from edge.domain.schedule import Holiday, parse_window
from edge.domain.settings.door import DoorSettings

RULES = Rules(
    groups={
        "staff": Group(schedule="office"),
        "guards": Group(),
        "store": Group(doors=("back",)),
        "orphans": Group(schedule="removed"),
    },
    schedules={"office": (parse_window("mon-fri 08:00-18:00"),)},
    holidays={"May Day": Holiday(date(2030, 5, 1), date(2030, 5, 1))},
)
make_all_doors_access = partial(Access, everywhere=True)
MONDAY_NOON = "2030-01-07T12:00+09:00"


def get_reason(
    access, timestamp=MONDAY_NOON, factors="hand", is_suspended=False, rules=RULES, **door_settings
):
    settings = DoorSettings(time_zone="Asia/Tokyo", **door_settings)
    return evaluate_access(
        access,
        is_suspended,
        set(factors.split("+")),
        rules,
        settings,
        timestamp and datetime.fromisoformat(timestamp),
    ).reason


@pytest.mark.parametrize(
    ("access", "timestamp", "expected"),
    [
        (Access(), MONDAY_NOON, "no_door"),
        (Access(everywhere=True), MONDAY_NOON, "allowed"),
        (Access(("staff",)), MONDAY_NOON, "allowed"),
        (Access(("staff",)), "2030-01-07T12:00Z", "outside_schedule"),
        (Access(("staff",)), "2030-01-06T23:00Z", "allowed"),
        (Access(("staff",)), "2030-05-01T12:00+09:00", "holiday"),
        (Access(("staff", "guards")), "2030-05-01T12:00+09:00", "allowed"),
        (Access(("store",)), MONDAY_NOON, "wrong_door"),
        (Access(("store", "staff")), "2030-01-07T19:00+09:00", "outside_schedule"),
        (Access(("removed",)), MONDAY_NOON, "wrong_door"),
        (Access(("orphans",)), MONDAY_NOON, "outside_schedule"),
        (make_all_doors_access(starts=date(2030, 1, 7)), "2030-01-06T23:59+09:00", "not_started"),
        (make_all_doors_access(starts=date(2030, 1, 7)), "2030-01-06T15:00Z", "allowed"),
        (make_all_doors_access(expires=date(2030, 1, 7)), "2030-01-07T23:59+09:00", "allowed"),
        (make_all_doors_access(expires=date(2030, 1, 7)), "2030-01-07T15:00Z", "expired"),
        (
            make_all_doors_access(starts=datetime(2030, 1, 7, 9, tzinfo=UTC)),
            "2030-01-07T17:59+09:00",
            "not_started",
        ),
        (
            make_all_doors_access(starts=datetime(2030, 1, 7, 9, tzinfo=UTC)),
            "2030-01-07T18:00+09:00",
            "allowed",
        ),
        (
            make_all_doors_access(expires=datetime(2030, 1, 7, tzinfo=UTC)),
            "2030-01-07T08:59+09:00",
            "allowed",
        ),
        (
            make_all_doors_access(expires=datetime(2030, 1, 7, tzinfo=UTC)),
            "2030-01-07T09:00+09:00",
            "expired",
        ),
    ],
)
def test_groups_and_dates_use_site_time_zone(access, timestamp, expected):
    assert get_reason(access, timestamp) == expected


def test_group_grants_access_to_listed_doors():
    assert get_reason(Access(("store",)), name="back") == "allowed"


def test_untrusted_clock_denies_only_time_limited_access():
    time_limited_rights = [
        Access(("staff",)),
        Access(starts=date(2000, 1, 1)),
        Access(expires=date(2999, 1, 1)),
    ]
    assert {get_reason(access, timestamp=None) for access in time_limited_rights} == {"clock_untrusted"}
    unlimited_rights = [make_all_doors_access(), Access(("staff", "guards"))]
    assert {get_reason(access, timestamp=None) for access in unlimited_rights} == {"allowed"}


def test_suspension_and_lockdown_take_precedence():
    assert get_reason(Access(("guards",)), factors="code+hand", is_suspended=True) == "suspended"
    assert (
        get_reason(Access(("guards",)), factors="code+hand", rules=replace(RULES, lockdown=True))
        == "lockdown"
    )


@pytest.mark.parametrize(
    ("door_method", "person_method", "single_factors"),
    [
        ("hand", None, {"hand"}),
        ("hand", "code+hand", set()),
        ("hand", "code", {"hand", "code", "card"}),
        ("any", None, {"hand", "code", "card"}),
        ("any", "hand", {"hand"}),
        ("code", None, {"code", "card"}),
        ("code", "hand", {"hand"}),
        ("code", "code+hand", set()),
        *(
            ("code+hand", person_method, set())
            for person_method in (None, "hand", "code", "any", "code+hand")
        ),
    ],
)
def test_two_factors_always_suffice_and_single_factor_depends_on_method(
    door_method, person_method, single_factors
):
    factor_pairs = {"code+hand", "card+hand", "card+code"}
    combinations = {"hand", "code", "card", *factor_pairs}
    reasons = {
        combination: get_reason(
            make_all_doors_access(method=person_method), factors=combination, method=door_method
        )
        for combination in combinations
    }
    allowed_combinations = {combination for combination in combinations if reasons[combination] == "allowed"}
    assert allowed_combinations == single_factors | factor_pairs


def test_grant_detail_identifies_granting_right():
    def get_grant_detail(access, timestamp):
        door = DoorSettings(time_zone="Asia/Tokyo")
        return evaluate_access(
            access, False, {"hand"}, RULES, door, datetime.fromisoformat(timestamp)
        ).grant_detail

    assert get_grant_detail(Access(("store", "staff")), MONDAY_NOON) == {"group": "staff"}
    assert get_grant_detail(Access(("staff", "guards")), "2030-01-07T23:00+09:00") == {"group": "guards"}
    assert get_grant_detail(make_all_doors_access(), MONDAY_NOON) == {"everywhere": True}
