"""The strength of a site's PINs against guessing. `edge.domain.pin_limits` has the arithmetic."""

import math
from base64 import b64decode
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from edge.domain import pin_limits
from edge.domain.fields import SHORT_PINS_FIELD
from edge.domain.people import Person
from edge.domain.policy import Access, has_sufficient_factors
from edge.domain.progress import ProgressCallback
from edge.domain.settings.door import DoorSettings, Method
from edge.errors import InputError
from edge.site import Site
from edge.store.roster.pin_counter import PinCounter
from edge.store.roster.reader import RosterReader
from edge.store.roster.replication_state import (
    FOLLOWER_RULE,
    MEMBERSHIP_META_KEY,
    get_follower_names,
    require_not_follower,
)

# Earlier releases stored no length with a PIN's hash. These lengths can be found by exhaustive search.
MEASURABLE_LENGTHS = (6, 7)
_BATCH_SIZE = 100_000
_SHORT_PINS_RULE_KIND, _, _SHORT_PINS_RULE_NAME = SHORT_PINS_FIELD.partition("/")


@dataclass(frozen=True)
class PinStrength:
    daily_limits: dict[int, int]  # By PIN length. A length that no PIN has is absent.
    opens_alone: bool  # Whether any PIN opens this door alone.
    has_unmeasured_pins: bool

    @property
    def weak_lengths(self) -> list[int]:
        """The lengths at which PINs open this door alone, and allow too few typing errors."""
        return sorted(
            length
            for length, limit in self.daily_limits.items()
            if self.opens_alone and limit < pin_limits.WARNING_DAILY_LIMIT
        )


class WeakPin(NamedTuple):
    holder: Person
    length: int
    is_duress: bool


def count_doors(roster: RosterReader) -> int:
    """Return the number of doors that accept the site's PINs."""
    if not (role := roster.find_rule(*FOLLOWER_RULE)):
        return 1 + len(get_follower_names(roster))
    from edge.transport.replication.membership_message import verify_membership

    payload = b64decode(roster.db.get_meta(MEMBERSHIP_META_KEY) or "")
    membership = verify_membership(role["signing_key"], payload)
    return 1 + (len(membership.sealed_keys) if membership else 1)


def is_pin_sufficient(method: Method | None, door: DoorSettings) -> bool:
    """Return whether a PIN alone opens `door` for a person whose own method is `method`."""
    return has_sufficient_factors({"code"}, Access(method=method), door)


def _get_weakest_door(site: Site, door_count: int) -> DoorSettings:
    """A PIN that is guessed at this door can be used at another, whose method is not known here."""
    return site.config.door if door_count == 1 else site.config.door.model_copy(update={"method": "any"})


def compute_pin_strength(site: Site, counter: PinCounter | None = None) -> PinStrength:
    """Return this door's limits, from the number and lengths of the PINs that open any door alone.

    Pass the same `counter` to repeated calls, so that they read only the people who have changed.
    """
    roster, door = site.roster, site.config.door
    with roster.open_snapshot():
        door_count, groups = count_doors(roster), (counter or PinCounter()).count_pins(roster)
        measured_counts = roster.find_rule(_SHORT_PINS_RULE_KIND, _SHORT_PINS_RULE_NAME) or {}
    weakest_door = _get_weakest_door(site, door_count)
    counts, opens_alone = Counter[int](), False
    for (length, method, is_suspended), count in groups.items():
        if not is_suspended:
            counts[length] += count * is_pin_sufficient(method, weakest_door)
            opens_alone |= is_pin_sufficient(method, door)
    unknown_count = counts.pop(0, 0)
    limits = pin_limits.compute_daily_limits(
        pin_limits.compute_max_pin_counts(
            counts, unknown_count, {int(length): count for length, count in measured_counts.items()}
        ),
        door_count,
    )
    if not opens_alone:  # Every PIN here has a second factor, so the door need not reveal that one is wrong.
        limits |= {length: 0 for length, limit in limits.items() if limit < pin_limits.WARNING_DAILY_LIMIT}
    return PinStrength(limits, opens_alone, bool(unknown_count and not measured_counts))


def get_generated_length(site: Site) -> int:
    return pin_limits.compute_generated_length(site.roster.count_people(), count_doors(site.roster))


def require_long_enough(site: Site, person_id: str, code: str) -> None:
    """Raise `InputError` if `code`, which the open transaction has stored, is too short for the site."""
    length, generated_length = pin_limits.get_pin_length(code), get_generated_length(site)
    method = site.roster.get_person(person_id).access.get("method")
    if (
        length < generated_length
        and is_pin_sufficient(method, site.config.door)
        and compute_pin_strength(site).daily_limits.get(length, math.inf) < pin_limits.MIN_DAILY_LIMIT
    ):
        raise InputError(
            "so many people have a PIN of this length that one would be guessed",
            f"choose {generated_length} digits or more, or use --generate",
        )


def describe_weak_pins(strength: PinStrength) -> str | None:
    """Return the cause of the `short_pins` fault, or None if there is no such fault."""
    if not strength.weak_lengths:
        return None
    effects = [
        f"PINs of {length} digits wait after {limit} wrong tries in a day, or sooner"
        if (limit := strength.daily_limits[length])
        else f"PINs of {length} digits do not open the door alone"
        for length in strength.weak_lengths
    ]
    cause = "older PINs are assumed to be short" if strength.has_unmeasured_pins else "PINs are too short"
    return (
        f"{cause} for a site of this size, so {', and '.join(effects)}: "
        "run `handgate code check`, and `handgate code set NAME --generate` for each person that it lists"
    )


def check_pins(site: Site, actor: str, on_progress: ProgressCallback) -> list[WeakPin]:
    """Measure the PINs that have no stored length, and return each PIN that is too short.

    A PIN that has no stored length and is not short enough to measure counts as one digit longer.
    """
    require_not_follower(site.roster)
    pins = site.roster.list_pins()
    measured_lengths = {}
    if digests := {pin.digest for pin in pins if not pin.length}:
        measured_lengths = _find_lengths(site.roster.vault.make_code_hasher(), digests, on_progress)
        counts = Counter(measured_lengths.values())
        with site.roster.change(actor, person_ids=[]) as change:
            document = {str(length): counts[length] for length in MEASURABLE_LENGTHS}
            change.set_rule(_SHORT_PINS_RULE_KIND, _SHORT_PINS_RULE_NAME, document)
    limits, door = compute_pin_strength(site).daily_limits, _get_weakest_door(site, count_doors(site.roster))
    weak_lengths = {
        (pin.person_id, pin.id): length
        for pin in pins
        if (length := pin.length or measured_lengths.get(pin.digest, max(MEASURABLE_LENGTHS) + 1)) in limits
        and limits[length] < pin_limits.WARNING_DAILY_LIMIT
    }
    return [
        WeakPin(person, weak_lengths[person.id, code.id], code.duress)
        for person in site.roster.get_people([person_id for person_id, _ in weak_lengths])
        if not person.suspended and is_pin_sufficient(person.access.get("method"), door)
        for code in person.codes
        if (person.id, code.id) in weak_lengths
    ]


def _find_lengths(
    hash_code: Callable[[str], str], digests: set[str], on_progress: ProgressCallback
) -> dict[str, int]:
    """Hash every PIN of `MEASURABLE_LENGTHS`, and return the length of each of `digests` that is found."""
    batches = [
        (length, start) for length in MEASURABLE_LENGTHS for start in range(0, 10**length, _BATCH_SIZE)
    ]
    lengths: dict[str, int] = {}
    for length, start in on_progress(batches, "Measuring older PINs", len(batches)):
        codes = (str(number).zfill(length) for number in range(start, start + _BATCH_SIZE))
        lengths |= dict.fromkeys(digests.intersection(map(hash_code, codes)), length)
    return lengths
