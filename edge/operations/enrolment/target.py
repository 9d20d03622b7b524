"""Resolution of a name, member id or id to the person to enrol.

Adding a hand to a person who already has an enrolled hand requires the `add-hand` intent, or a lookup by id
or member id.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

from edge.domain.names import clean_member_id, clean_name, to_name_key
from edge.domain.people import AmbiguousPersonError, Person, generate_id
from edge.domain.search import tokenize_text
from edge.errors import ConflictError, NotFoundError
from edge.site import Site

EnrolmentIntent = Literal["new", "add-hand", "replace"]


@dataclass(frozen=True)
class EnrolmentTarget:
    """The existing or new person for whom a hand is enrolled."""

    name: str
    person: Person | None = None  # The record when the target was resolved; None for a new person.
    member_id: str | None = None  # Set only for a new person.
    may_add_hand: bool = True  # If False, a hand may only replace an enrolled hand.
    key: str = field(default_factory=generate_id)  # Distinguishes new people who have the same name.


class TargetResolver:
    """A lookup from a name, member id or id to an `EnrolmentTarget`, subject to the caller's intents."""

    def __init__(self, site: Site, intents: frozenset[EnrolmentIntent]) -> None:
        self._roster, self._intents = site.roster, intents
        self._unenrolled_people: dict[tuple[str, ...], Person] | None = None

    def resolve_name(self, input_text: str) -> EnrolmentTarget:
        """Return the target for `input_text`: a name, a member id or an id.

        Raise `AmbiguousPersonError` if several people match.
        """
        name = clean_name(input_text)
        if "new" in self._intents:
            return EnrolmentTarget(name)
        if len(people := self._roster.find_people_by_name(name)) > 1:
            raise AmbiguousPersonError(name, people)
        if not people:
            self._check_new_name(name)
            return EnrolmentTarget(name)
        person = people[0]
        is_explicit = "add-hand" in self._intents or to_name_key(name) != to_name_key(person.name)
        if person.hands and not is_explicit and "replace" not in self._intents:
            raise ConflictError(
                f"{person.label} already has a hand enrolled. For another person of that name add --new; "
                "for this person's other hand, --add-hand; to enrol their hand afresh, --replace"
            )
        return EnrolmentTarget(person.name, person, may_add_hand=is_explicit or not person.hands)

    def resolve_member_id(self, member_id: str, name: str) -> EnrolmentTarget:
        """Return the target for the person with `member_id`, or else for a new person called `name`."""
        key = to_name_key(member_id := clean_member_id(member_id))
        for person in self._roster.find_people_by_name(member_id):
            if key in (person.id, to_name_key(person.member or "")):
                if name and sorted(tokenize_text(name)) != sorted(tokenize_text(person.name)):
                    raise ConflictError(f"the id {member_id} belongs to {person.name}, not to {name}")
                return EnrolmentTarget(person.name, person)
        return EnrolmentTarget(clean_name(name), member_id=member_id)

    def _check_new_name(self, name: str) -> None:
        """Raise `NotFoundError` if `name` was probably meant to identify an existing person.

        Otherwise a typo in the name of a member who has not yet enrolled would create a duplicate person,
        whose access would have no validity period.
        """
        if "add-hand" in self._intents:
            raise NotFoundError(f"nobody is called {name}, so there is nobody to add a hand to")
        if re.fullmatch(r"[A-Za-z]{0,3}-?\d+", name) and self._roster.has_member_ids():
            raise NotFoundError(f"nobody has the member id {name}. If it is a new person's name, add --new")
        if self._unenrolled_people is None:
            self._unenrolled_people = {
                _normalise_name(person.name): person for person in self._roster.list_people_without_hands()
            }
        if similar_person := self._unenrolled_people.get(_normalise_name(name)):
            identifier = similar_person.member or similar_person.id
            raise NotFoundError(
                f"nobody is called {name}. For {similar_person.name}, give {identifier}; "
                "for someone new, add --new"
            )


def _normalise_name(name: str) -> tuple[str, ...]:
    return tuple(sorted(tokenize_text(name))) or (name,)
