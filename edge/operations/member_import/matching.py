"""Matching of member list rows to people in the roster."""

from collections import Counter, defaultdict

from edge.domain.names import to_name_key
from edge.domain.people import Person
from edge.errors import InputError
from edge.formats.member_list import Member


class MemberMatcher:
    """A lookup from a member list row to a person in the roster.

    A row is matched by member id, or else by name. Matching by name applies only to previously imported
    people, unless `match_names` is true, which extends it to everyone but visitors.
    """

    def __init__(self, people: list[Person], members: list[Member], match_names: bool) -> None:
        self._match_names = match_names
        self._people_by_member_id = {to_name_key(person.member): person for person in people if person.member}
        self._listed_ids = {to_name_key(member.id) for member in members if member.id}
        self._name_counts = Counter(to_name_key(member.name) for member in members)
        self._people_by_name: dict[str, list[Person]] = defaultdict(list)
        for person in people:
            if not person.member or to_name_key(person.member) not in self._listed_ids:
                self._people_by_name[to_name_key(person.name)].append(person)
        self._matched_ids: set[str] = set()

    def find_person(self, member: Member) -> Person | None:
        if member.id and (person := self._people_by_member_id.get(to_name_key(member.id))):
            return person
        candidates = [
            person for person in self.find_people_by_name(member) if self._is_candidate(person, member)
        ]
        id_matches = [person for person in candidates if member.id and person.member]
        candidates = id_matches or candidates
        if candidates and (
            candidates[1:]
            or candidates[0].id in self._matched_ids
            or self._is_name_ambiguous(member, id_matches)
        ):
            raise InputError(
                f"several people are called {member.name}: give each an id, here and with `people set-id`"
            )
        self._matched_ids.update(person.id for person in candidates)
        return candidates[0] if candidates else None

    def find_people_by_name(self, member: Member) -> list[Person]:
        """Return the people with the name of `member`, except people whose member id is listed in a row."""
        return self._people_by_name.get(to_name_key(member.name), [])

    def _is_name_ambiguous(self, member: Member, id_matches: list[Person]) -> bool:
        return not id_matches and self._name_counts[to_name_key(member.name)] > 1

    def _is_candidate(self, person: Person, member: Member) -> bool:
        if member.id and person.member:  # A spreadsheet may have dropped the id's leading zeros.
            return member.id.lstrip("0") == person.member.lstrip("0")
        return person.imported or (self._match_names and not person.access.get("visitor"))
