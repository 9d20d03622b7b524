"""Batch enrolment: all hands are validated first, then stored in one transaction."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from edge.domain.names import clean_consent
from edge.domain.people import Hand, generate_id
from edge.errors import ConflictError, InputError, NotFoundError
from edge.operations.enrolment.target import EnrolmentIntent, EnrolmentTarget, TargetResolver
from edge.operations.revoke_first import apply_revocations_first
from edge.site import Site
from edge.site.recogniser import Recogniser
from edge.store.roster.replication_state import require_not_follower
from edge.store.roster.transaction import RosterTransaction
from models.capture import Capture
from models.enrolment import (
    MIN_PLACEMENTS,
    NewHand,
    build_enrolment_probe,
    find_duplicate_hand,
    group_probes_into_hands,
)
from models.matching.gallery import Gallery
from models.matching.template import get_template_format
from models.probe import Probe
from models.reasons import CaptureRejectedError


@dataclass(frozen=True)
class EnrolledHand:
    target: EnrolmentTarget
    hand: NewHand
    replaced_hands: list[Hand]
    two_light_check: bool  # Whether every placement had a blue and a white frame.
    shape_check: bool  # Whether every placement had a side frame.
    vein_check: bool  # Whether every placement had an infrared frame.


@dataclass
class PlacementReport:
    """The result of staging one person's placements.

    `hands` are the staged hands. `rejections` maps the number of each unused placement to an error message.
    """

    hands: list[EnrolledHand] = field(default_factory=list)
    rejections: dict[int, str] = field(default_factory=dict)


class EnrolmentBatch:
    """A set of hands staged for `commit`.

    Each new hand is checked for duplicates among the enrolled hands and the previously staged hands.
    """

    def __init__(self, site: Site, actor: str, consent: str, *intents: EnrolmentIntent) -> None:
        require_not_follower(site.roster)
        self._site, self._consent, self._replace = site, clean_consent(consent), "replace" in intents
        self.target_resolver = TargetResolver(site, frozenset(intents))
        self.person_ids: dict[str, str] = {}  # By `EnrolmentTarget.key`; filled by `commit`.
        self.actor, self._recogniser = actor, Recogniser(site)
        self._pending_hands: dict[str, EnrolledHand] = {}
        self._revoked_hand_ids: set[str] = set()  # Hands that a physically different hand replaces.

    @property
    def gallery(self) -> Gallery:
        """Return the gallery as it will be after `commit`, including the staged hands."""
        return self._recogniser.gallery

    def add_placements(self, target: EnrolmentTarget, probes: Mapping[int, Probe]) -> PlacementReport:
        """Group `probes` into hands, and stage those hands for `target`.

        `probes` holds all placements of the target person, keyed by numbers that the caller chooses.
        """
        name, placement_numbers = target.name, list(probes)
        too_few_message = f"a hand needs {MIN_PLACEMENTS} good placements, and {name} has only this one"
        mismatch_message = f"it does not show the same hand as the other placements of {name}"
        report = PlacementReport(
            rejections=dict.fromkeys(
                placement_numbers, too_few_message if len(placement_numbers) == 1 else mismatch_message
            )
        )
        for hand in group_probes_into_hands(list(probes.values())):
            hand_probes = [probes[placement_numbers[index]] for index in hand.placement_indices]
            try:
                report.hands.append(self._stage_hand(target, hand, hand_probes))
            except InputError as error:
                report.rejections |= {
                    placement_numbers[index]: str(error) for index in hand.placement_indices
                }
            else:
                for index in hand.placement_indices:
                    del report.rejections[placement_numbers[index]]
        return report

    def commit(self) -> list[EnrolledHand]:
        """Store and return the staged hands.

        If a staged hand replaces a physically different hand, the old hand is revoked immediately, even if
        the roster cannot be written.
        """

        def store_hands(change: RosterTransaction) -> None:
            self.person_ids.clear()
            self._check_concurrent_enrolments()
            for pending_hand in self._pending_hands.values():
                self._store_hand(change, pending_hand)

        def revoke_old_hands(change: RosterTransaction) -> bool:
            for hand_id in filter(change.roster.find_hand, self._revoked_hand_ids):
                change.remove_hand(hand_id)
            return True

        revoked_message = "the old hand no longer works"
        if any(
            old_hand.duress
            for pending_hand in self._pending_hands.values()
            for old_hand in pending_hand.replaced_hands
        ):
            revoked_message += " (it was for duress, so use `handgate duress` on the next)"
        apply_revocations_first(
            self._site,
            self.actor,
            store_hands,
            revoke_old_hands if self._revoked_hand_ids else None,
            store_hands,
            revoked_message,
            [hand.target.person.id for hand in self._pending_hands.values() if hand.target.person],
        )
        return list(self._pending_hands.values())

    def _stage_hand(self, target: EnrolmentTarget, hand: NewHand, probes: list[Probe]) -> EnrolledHand:
        name, existing_hands = target.name, target.person.hands if target.person else ()
        old_hands = [stored_hand for stored_hand in existing_hands if stored_hand.label == hand.side]
        if duplicate_id := find_duplicate_hand(hand.template, self.gallery):
            if duplicate_id not in {stored_hand.id for stored_hand in existing_hands}:
                raise ConflictError(f"this hand is already enrolled as {self._get_owner_name(duplicate_id)}")
            old_hands += [
                stored_hand
                for stored_hand in existing_hands
                if stored_hand.id == duplicate_id and stored_hand not in old_hands
            ]
        if old_hands and not self._replace:
            hint = "" if duplicate_id else ", and this is not it: for another person use --new, or else"
            raise ConflictError(f"{name} already has a {hand.side} hand enrolled{hint or ':'} use --replace")
        if not old_hands and not target.may_add_hand:
            raise NotFoundError(f"{name} has no {hand.side} hand to replace: to add one, use --add-hand")
        for stored_hand in old_hands:
            self.gallery.remove(stored_hand.id)
        self._revoked_hand_ids |= {stored_hand.id for stored_hand in old_hands} - {str(duplicate_id)}
        pending_id = generate_id()
        checks = (
            all(probe.skin_measurement for probe in probes),
            all(probe.shape_measurement for probe in probes),
            all(probe.vein_sample is not None for probe in probes),
        )
        self._pending_hands[pending_id] = EnrolledHand(target, hand, old_hands, *checks)
        self.gallery.add(pending_id, hand.template)
        return self._pending_hands[pending_id]

    def _get_owner_name(self, hand_id: str) -> str:
        if hand_id in self._pending_hands:
            return self._pending_hands[hand_id].target.name
        return self._recogniser.get_owner_name(hand_id) or "someone who has just been erased"

    def _check_concurrent_enrolments(self) -> None:
        """Raise `ConflictError` if another process enrolled a staged hand after the gallery was loaded."""
        new_templates = self.gallery.get_templates(self._recogniser.refresh_gallery())
        for hand_id in new_templates:
            self.gallery.remove(hand_id)
        for hand_id, template in new_templates.items():
            if (duplicate_id := find_duplicate_hand(template, self.gallery)) in self._pending_hands:
                raise ConflictError(
                    f"the hand of {self._get_owner_name(duplicate_id)} has just been enrolled "
                    f"as {self._get_owner_name(hand_id)}"
                )

    def _store_hand(self, change: RosterTransaction, pending_hand: EnrolledHand) -> None:
        target = pending_hand.target
        if target.key not in self.person_ids:
            self.person_ids[target.key] = self._store_person_consent(change, target)
        person_id = self.person_ids[target.key]
        for old_hand in pending_hand.replaced_hands:
            if change.roster.find_hand(old_hand.id):
                change.remove_hand(old_hand.id)
        is_duress = any(old_hand.duress for old_hand in pending_hand.replaced_hands)
        change.add_hand(
            person_id,
            pending_hand.hand.template,
            get_template_format(pending_hand.hand.template),
            label=pending_hand.hand.side,
            duress=is_duress,
        )

    def _store_person_consent(self, change: RosterTransaction, target: EnrolmentTarget) -> str:
        if not target.person:
            return change.add_person(target.name, self._consent, member_id=target.member_id)
        current_person = change.roster.get_person(target.person.id)
        changed_ids = {hand.id for hand in current_person.hands} ^ {hand.id for hand in target.person.hands}
        if changed_ids - self._revoked_hand_ids:
            raise ConflictError(f"the hands of {target.name} have just been changed: enrol again")
        change.record_consent(current_person.id, self._consent)
        return current_person.id


def enrol_captures(
    site: Site, actor: str, name: str, captures: Iterable[Capture], consent: str
) -> list[EnrolledHand]:
    """Enrol `captures` as the person `name`, and return the enrolled hands.

    `consent` is the consent statement to record. If any capture is rejected, raise `InputError` and store
    nothing.
    """
    enrolment = EnrolmentBatch(site, actor, consent)
    try:
        probes = {number: build_enrolment_probe(capture) for number, capture in enumerate(captures, 1)}
    except CaptureRejectedError as error:
        raise InputError(f"a placement of {name} was refused: {error}") from None
    report = enrolment.add_placements(enrolment.target_resolver.resolve_name(name), probes)
    for number, cause in report.rejections.items():
        raise InputError(f"placement {number}: {cause}")
    return enrolment.commit()
