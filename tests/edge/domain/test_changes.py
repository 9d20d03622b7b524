"""Properties of the merge rule and of the record checksum."""

import json
from functools import reduce
from itertools import permutations

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from edge.domain import fields
from edge.domain.changes import (
    TOMBSTONE,
    UNKNOWN,
    Change,
    compute_checksum,
    decode_changes,
    encode_changes,
    get_data,
    merge_changes,
)
from edge.domain.legacy.positions import LOWEST_VERSION
from edge.domain.people import UNLISTED
from edge.domain.versions import ZERO_VERSION, Version

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=150)

# Few versions, fields and values, so that ties and conflicts are frequent.
LEGACY_VERSIONS = [LOWEST_VERSION, Version(-1, 5)]
CURRENT_VERSIONS = [ZERO_VERSION, Version(1, 1), Version(1, 2), Version(2, 0)]
VERSIONS = LEGACY_VERSIONS + CURRENT_VERSIONS
FLAG_VALUES = [True, TOMBSTONE]
VALUES_BY_FIELD = {
    fields.BASELINE: [True],
    fields.NAME: ["Hand A", "Hand B", UNKNOWN],
    fields.MEMBER: ["1", "2", TOMBSTONE, UNKNOWN],
    fields.CONSENT: [["Signed form", "2030-01-01", "desk"], UNKNOWN],
    fields.SUSPENDED: [*FLAG_VALUES, UNLISTED],
    fields.IMPORTED: FLAG_VALUES,
    fields.GROUPS: [{"everywhere": True}, {"everywhere": False}, {"groups": ["a"]}, {"groups": ["b"]}, {}],
    fields.STARTS: ["2030-01-01", "2031-01-01", TOMBSTONE],
    fields.EXPIRES: ["2030-01-01", "2030-01-01T12:00", "2031-01-01", TOMBSTONE],
    fields.METHOD: ["any", "hand", TOMBSTONE],
    fields.CODE_SLOTS[False]: ["1", "2", TOMBSTONE],
    "hand/1": [["right", 1, "2030-01-01", "Signed form", "2030-01-01", "desk"], TOMBSTONE, UNKNOWN],
    "template/1": [True],
    "duress/1": FLAG_VALUES,
    "code/1": ["first hash", "second hash", TOMBSTONE, UNKNOWN],
    "card/1": [["26:12:3456", True], ["26:12:3456", False], TOMBSTONE, UNKNOWN],
    "lost/1": [True],
    "listed/1": [True],
    "suspension/1": FLAG_VALUES,
    "group/staff": [{"doors": ["front"]}, {"doors": []}, TOMBSTONE],
    "holiday/Christmas": [{"first": "2030-12-25"}, TOMBSTONE],
    "door/1": [{"name": "side"}, {"name": "side", "removed": True}, TOMBSTONE],
    fields.SITE_LOCKDOWN_FIELD: [{"on": True}, {"on": False}, TOMBSTONE],
    fields.ERASED: [True],
}
UNERASED_FIELDS = [field for field in VALUES_BY_FIELD if field != fields.ERASED]
TAGS = st.sampled_from(["", "first", "second"])


def generate_changes(field_names):
    rows = [(field, value) for field in field_names for value in VALUES_BY_FIELD[field]]
    return st.builds(
        lambda row, version, tag: Change(row[0], version, row[1], tag),
        st.sampled_from(rows),
        st.sampled_from(VERSIONS),
        TAGS,
    )


@st.composite
def generate_change_lists(draw, list_count, field_names=tuple(VALUES_BY_FIELD)):
    """Return `list_count` lists of changes to the baseline and at most three of `field_names`."""
    chosen_fields = draw(st.lists(st.sampled_from(field_names), min_size=1, max_size=3))
    changes = generate_changes([*chosen_fields, fields.BASELINE])
    return [draw(st.lists(changes, max_size=6)) for _ in range(list_count)]


def build_record(changes):
    return merge_changes({}, changes)


def merge_records(left, right):
    return merge_changes(left, right.values())


@SEEDED
@given(generate_change_lists(3))
def test_merge_is_commutative_associative_and_idempotent(change_lists):
    first, second, third = map(build_record, change_lists)
    assert merge_records(first, second) == merge_records(second, first)
    assert merge_records(merge_records(first, second), third) == merge_records(
        first, merge_records(second, third)
    )
    assert merge_records(first, first) == first


@SEEDED
@given(generate_change_lists(2), st.data())
def test_order_batching_and_repetition_do_not_affect_result(change_lists, data):
    changes = [*change_lists[0], *change_lists[1]]
    shuffled_changes = data.draw(st.permutations(changes + change_lists[0]))
    assert reduce(merge_changes, ([change] for change in shuffled_changes), {}) == build_record(changes)


@pytest.mark.parametrize("field", VALUES_BY_FIELD)
def test_every_pair_of_changes_to_one_field_commutes(field):
    changes = [
        Change(field, version, value, tag)
        for version in VERSIONS
        for value in VALUES_BY_FIELD[field]
        for tag in ("", "first")
    ]
    for first, second in permutations(changes, 2):
        assert build_record([first, second]) == build_record([second, first])


@SEEDED
@given(generate_change_lists(2))
def test_merge_does_not_modify_its_arguments(change_lists):
    record, changes = build_record(change_lists[0]), change_lists[1]
    encoded_arguments = json.dumps([record, changes])
    merge_changes(record, changes)
    assert json.dumps([record, changes]) == encoded_arguments


@SEEDED
@given(generate_change_lists(2), st.sampled_from(VERSIONS))
def test_erasure_wins_at_any_version(change_lists, version):
    record = build_record([*change_lists[0], Change(fields.ERASED, version, True)])
    assert list(merge_changes(record, change_lists[1])) == [fields.ERASED]


@pytest.mark.parametrize("field", ["hand/1", "code/1", "card/1", "suspension/1"])
@SEEDED
@given(st.data(), st.sampled_from(CURRENT_VERSIONS))
def test_removal_of_single_use_id_wins_at_any_current_version(field, data, version):
    earlier_changes, later_changes = data.draw(generate_change_lists(2, [field]))
    record = build_record([*earlier_changes, Change(field, version, TOMBSTONE)])
    assert merge_changes(record, later_changes)[field].value is TOMBSTONE


@SEEDED
@given(generate_change_lists(2, ["door/1"]), st.sampled_from(VERSIONS))
def test_door_removal_wins_at_any_version(change_lists, version):
    record = build_record([*change_lists[0], Change("door/1", version, {"removed": True})])
    assert get_data(merge_changes(record, change_lists[1]), "door/1")["removed"]


def test_legacy_removal_is_ordered_by_version_because_ids_were_reused():
    removal = Change("code/1", LEGACY_VERSIONS[0], TOMBSTONE)
    new_code = Change("code/1", LEGACY_VERSIONS[1], "hash")
    assert build_record([new_code, removal]) == {"code/1": new_code}


def test_baseline_drops_only_lower_versions():
    older, equal = Change(fields.MEMBER, Version(1, 1), "1"), Change(fields.NAME, Version(1, 2), "Hand A")
    baseline = Change(fields.BASELINE, Version(1, 2), True)
    assert set(build_record([older, equal, baseline])) == {fields.NAME, fields.BASELINE}


@pytest.mark.parametrize(
    ("field", "restrictive_value", "permissive_value"),
    [
        (fields.SUSPENDED, True, TOMBSTONE),
        (fields.SUSPENDED, UNLISTED, TOMBSTONE),
        (fields.SUSPENDED, True, UNLISTED),
        (fields.STARTS, "2031-01-01", "2030-12-31"),
        (fields.STARTS, "2030-01-01", TOMBSTONE),
        (fields.STARTS, "2030-01-01T18:00", "2030-01-01T09:00"),
        (fields.EXPIRES, "2030-12-31", "2031-01-01"),
        (fields.EXPIRES, "2030-01-01", TOMBSTONE),
        (fields.EXPIRES, "2030-01-01T09:00", "2030-01-01T18:00"),
        (fields.EXPIRES, "2030-01-01T09:00:00+00:00", "2030-01-01"),
        (fields.GROUPS, {"groups": ["a"]}, {"groups": ["a", "b"]}),
        (fields.GROUPS, {"groups": ["a", "b"]}, {"everywhere": True}),
        (fields.GROUPS, {"everywhere": False}, {"groups": ["a"]}),
        (fields.GROUPS, {"groups": ["a"]}, {}),
        ("group/staff", TOMBSTONE, {"doors": []}),
        ("schedule/office", TOMBSTONE, {"windows": []}),
        ("holiday/Christmas", {"first": "2030-12-25"}, TOMBSTONE),
        (fields.SITE_LOCKDOWN_FIELD, {"on": True}, {"on": False}),
        (fields.SITE_LOCKDOWN_FIELD, {"on": True}, TOMBSTONE),
        (fields.OPEN_HOURS_FIELD, TOMBSTONE, {"schedule": "office"}),
    ],
)
def test_restrictive_value_wins_unless_its_version_is_lower(field, restrictive_value, permissive_value):
    restrictive = Change(field, Version(1, 1), restrictive_value)
    tied, later = (Change(field, Version(1, counter), permissive_value, "tag") for counter in (1, 2))
    for other, expected in ((tied, restrictive), (later, later)):
        assert build_record([restrictive, other]) == build_record([other, restrictive]) == {field: expected}


@pytest.mark.parametrize("field", [fields.NAME, fields.MEMBER, "hand/1", "code/1", "card/1"])
def test_data_replaces_unknown_value_unless_its_version_is_lower(field):
    known = Change(field, Version(1, 1), VALUES_BY_FIELD[field][0])
    assert build_record([known._replace(value=UNKNOWN), known]) == {field: known}
    assert get_data(build_record([Change(field, Version(1, 2), UNKNOWN), known]), field) is None


def get_contents(record):
    """Return what replicas of `record` must agree on, which excludes tags, baselines and erased data."""
    rows = {} if fields.ERASED in record else record
    return {field: change[1:3] for field, change in rows.items() if field != fields.BASELINE}


@SEEDED
@given(generate_change_lists(2))
@example([[Change("code/1", ZERO_VERSION, UNKNOWN)], [Change("code/1", ZERO_VERSION, TOMBSTONE)]])
@example([[Change(fields.NAME, Version(1, 1), "Hand A")], [Change(fields.NAME, Version(1, 2), "Hand A")]])
def test_checksums_are_equal_exactly_for_equal_records(change_lists):
    record = build_record(change_lists[0])
    others = [build_record(change_lists[1]), *(merge_changes(record, [item]) for item in change_lists[1])]
    for other in others:
        is_checksum_equal = compute_checksum("id", record) == compute_checksum("id", other)
        assert is_checksum_equal == (get_contents(record) == get_contents(other))


@SEEDED
@given(generate_change_lists(1, UNERASED_FIELDS), TAGS)
def test_checksum_depends_on_subject_but_not_on_field_order_tags_or_encoding(change_lists, tag):
    record = build_record(change_lists[0])
    checksum = compute_checksum("id", record)
    changes = [change._replace(tag=tag) for change in reversed(record.values())]
    decoded_record = decode_changes(json.loads(json.dumps(encode_changes(changes))))
    assert list(decoded_record.values()) == changes
    assert compute_checksum("id", decoded_record) == checksum and 0 <= checksum < 2**63
    assert (compute_checksum("other id", record) != checksum) == bool(get_contents(record))
