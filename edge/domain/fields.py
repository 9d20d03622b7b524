"""The subjects and fields into which a roster is divided for merging. All these names are stored.

A subject is a person id or one of the three rule subjects. A rule's field is `KIND/NAME`. A flag's value is
True, or a tombstone when the flag is cleared.
"""

from collections.abc import Mapping
from typing import Any

SHARED_RULES = "@shared"  # Replicated from the station to its followers.
DOOR_RULES = "@doors"  # A station's followers.
LOCAL_RULES = "@local"  # Never replicated.
RULE_SUBJECTS = (LOCAL_RULES, DOOR_RULES, SHARED_RULES)

REPLICATED_RULE_KINDS = ("group", "schedule", "holiday")
# By rule kind, the kind of the replicated rule that has a renamed rule's later names: {"names": [...]}.
NAME_RULE_KINDS = {"group": "group_name", "schedule": "schedule_name"}
SHARED_RULE_KINDS = (*REPLICATED_RULE_KINDS, *NAME_RULE_KINDS.values())
DOOR_RULE_KIND = "door"
SITE_LOCKDOWN_FIELD, TIME_ZONE_FIELD = "mode/site_lockdown", "mode/time_zone"
OPEN_HOURS_FIELD = "mode/open_hours"
SHORT_PINS_FIELD = "mode/short_pins"  # By length, the number of short PINs that have no stored length.
# A local rule that is set when a door discards its people and shared rules, to join or leave a station.
# Sources that are older than this rule supply no people or shared rules.
GENERATION_FIELD = "mode/generation"

# The fields of a person.
ERASED = "erased"  # True, or the keyed hashes by which an import recognises the erased member.
NAME, MEMBER = "name", "member"
CONSENT = "consent"  # [text, time, operator]
SUSPENDED = "suspended"  # True, or `UNLISTED` if an import may resume the person.
IMPORTED = "imported"  # A flag.
GROUPS = "groups"  # The `groups` and `everywhere` keys of the access document.
ACCESS_LIMITS = STARTS, EXPIRES, METHOD = "starts", "expires", "method"
VISITOR = "visitor"  # A flag. Once a record has this field, it is written whenever `EXPIRES` is.
# The id of the person's current ordinary or duress code.
CODE_SLOTS = {False: "pin/ordinary", True: "pin/duress"}

# The kinds of field that are named `KIND/ID`.
HAND = "hand"  # [label, format, enrolment time, consent text, consent time, operator]
TEMPLATE = "template"  # By hand id. A flag in a stored record; the base64 template in an exported record.
DURESS = "duress"  # A flag, by hand id.
CODE = "code"  # LENGTH:HASH, with the length in two digits. Earlier releases stored only the hash.
CARD = "card"  # [number, whether a keypad accepts the card]
# By card id: the card was removed. True if an import must not assign its number again, or else `UNLISTED`.
LOST = "lost"
LISTED = "listed"  # A flag, by card id: an import manages the card.
SUSPENSION = "suspension"  # A flag with a random id: a suspension that was made at a follower.
CREDENTIAL_KINDS = (HAND, CODE, CARD)

# The record was complete at this field's version, so a field with a lower version has since been removed.
# Only records that were converted from an earlier format have it: those formats stored no tombstones.
BASELINE = "baseline"

_PRIVATE_KINDS = frozenset({NAME, MEMBER, CONSENT, TEMPLATE, *CREDENTIAL_KINDS})


def get_kind(field: str) -> str:
    return field.partition("/")[0]


def is_private(field: str) -> bool:
    """Return whether the value of `field` identifies a person or is secret, and so must never be logged."""
    return get_kind(field) in _PRIVATE_KINDS


def is_person(subject: str) -> bool:
    return subject not in RULE_SUBJECTS


def is_shared(subject: str) -> bool:
    """Return whether a station replicates `subject` to its followers."""
    return subject not in (LOCAL_RULES, DOOR_RULES)


def get_rule_subject(field: str) -> str:
    kind = get_kind(field)
    if kind in SHARED_RULE_KINDS or field in (SITE_LOCKDOWN_FIELD, TIME_ZONE_FIELD, SHORT_PINS_FIELD):
        return SHARED_RULES
    return DOOR_RULES if kind == DOOR_RULE_KIND else LOCAL_RULES


def split_access(access: Mapping[str, Any]) -> dict[str, Any]:
    """Return the field values of an `access` document. An absent limit has the value None.

    `VISITOR` is omitted unless it is set, because the events and rosters of earlier formats cannot clear it.
    """
    groups: dict[str, Any] = {"groups": list(access["groups"])} if "groups" in access else {}
    if "everywhere" in access:
        groups["everywhere"] = access["everywhere"]
    flags = {VISITOR: True} if access.get(VISITOR) else {}
    return {GROUPS: groups} | {limit: access.get(limit) for limit in ACCESS_LIMITS} | flags
