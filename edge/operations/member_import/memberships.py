"""Combining a member's rows into one `Membership`.

Within a row, the most restrictive column wins. Each row is a separate membership, so the rows add up, but
never to more than they give between them.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, tzinfo
from typing import Any, NamedTuple

from edge.domain.policy import Access
from edge.errors import InputError
from edge.formats.member_cells import Status
from edge.formats.member_columns import LIMIT_FIELDS, STATUS_FIELDS, Column
from edge.formats.member_list import MemberRow
from hw.osdp.cards import Card

MAX_CARDS = 20  # Per person.


class Membership(NamedTuple):
    access: Access
    status: Status
    cards: dict[Card, str] | None  # Each card's text in the list, or None if the list has no cards.


def get_period(access: Access, zone: tzinfo) -> tuple[float, float]:
    """Return the validity period of `access` as POSIX timestamps, which are infinite where unbounded."""
    start, end = access.get_validity_period(zone)
    return start.timestamp() if start else -math.inf, end.timestamp() if end else math.inf


def resolve_row(
    row: MemberRow,
    kept_columns: Collection[Column],
    old_access: Access,
    old_status: Status | None,
    zone: tzinfo,
) -> Membership:
    """Return the membership that `row` gives to a person with `old_access`.

    The person keeps their limit in the field of each of `kept_columns`. `old_status` is the status that
    imports have given them, or None for a new person.
    """
    limits, status = list(row.limits), row.status
    for column in kept_columns:
        if column.field in LIMIT_FIELDS:
            limits.append((column.field, getattr(old_access, column.field)))
        elif column.field in STATUS_FIELDS and old_status is not None:
            status = max(status, old_status)
        elif column.field == "active":
            status = max(status, Status.INACTIVE)
    values: dict[str, Any] = {}
    for field, value in limits:
        if values.get(field) is None or (value and _is_stricter(field, value, values[field], zone)):
            values[field] = value
    if row.groups is not None:
        everywhere = None in row.groups
        values |= {
            "groups": () if everywhere else tuple(sorted(filter(None, row.groups))),
            "everywhere": everywhere,
        }
    return Membership(Access(**vars(old_access) | values), status, row.cards)


def _is_stricter(field: str, value: Any, other_value: Any, zone: tzinfo) -> bool:
    (start, end), (other_start, other_end) = (
        get_period(Access(**{field: limit}), zone) for limit in (value, other_value)
    )
    return start > other_start or end < other_end


def merge_memberships(memberships: list[Membership], now: datetime, zone: tzinfo) -> Membership:
    """Return the one membership that stands for `memberships` at `now`.

    It has the groups of the active memberships that are current, or else of the next ones. It ends when the
    first of those ends without a renewal. If none is current or future, the latest one is returned.
    """
    merged = memberships[0] if len(memberships) == 1 else _merge_several(memberships, now.timestamp(), zone)
    if len(merged.cards or ()) > MAX_CARDS:
        raise InputError(f"a person can be given at most {MAX_CARDS} cards")
    return merged


class _Term(NamedTuple):
    start: float
    end: float
    membership: Membership


def _merge_several(memberships: list[Membership], now: float, zone: tzinfo) -> Membership:
    terms = [_Term(*get_period(membership.access, zone), membership) for membership in memberships]
    terms.sort(key=lambda term: (term.start, term.end, term.membership.status))
    is_barred = any(term.membership.status == Status.BARRED and term.end > now for term in terms)
    terms = [term for term in terms if term.membership.status == Status.ACTIVE] or terms
    last_end = max(term.end for term in terms)
    terms = [term for term in terms if term.end > now or term.end == last_end]
    current_terms = [term for term in terms if term.start <= max(now, terms[0].start)]
    current_terms = [term for term in current_terms if term.membership.access.has_door] or current_terms
    accesses = [term.membership.access for term in current_terms]
    if len({access.method for access in accesses}) > 1:
        raise InputError("this member's current rows have different methods")
    final_term = min((_find_last_renewal(term, terms) for term in current_terms), key=lambda term: term.end)
    everywhere = any(access.everywhere for access in accesses)
    access = replace(
        accesses[-1],
        groups=() if everywhere else tuple(sorted({name for access in accesses for name in access.groups})),
        everywhere=everywhere,
        expires=final_term.membership.access.expires,
    )
    cards = {card: text for term in terms for card, text in (term.membership.cards or {}).items()}
    status = Status.BARRED if is_barred else terms[0].membership.status
    return Membership(access, status, None if memberships[0].cards is None else cards)


def _find_last_renewal(term: _Term, terms: list[_Term]) -> _Term:
    """Return the last of `terms`, which are sorted by start, that continues `term` without a gap."""
    access = term.membership.access
    for other_term in terms:
        other_access = other_term.membership.access
        has_same_doors = other_access.everywhere or (
            not access.everywhere and {*access.groups} <= {*other_access.groups}
        )
        if (
            has_same_doors
            and other_access.method == access.method
            and other_term.start <= term.end < other_term.end
        ):
            term = other_term
    return term
