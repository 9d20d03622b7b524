"""The in-memory index with which the console searches and filters people."""

import threading
from collections import Counter
from datetime import tzinfo

from edge.domain import fields, search
from edge.domain.names import to_name_key
from edge.domain.policy import Access
from edge.errors import InputError
from edge.operations.directory import PersonAttributes, PersonFilter, build_predicate, get_attributes
from edge.operations.membership_index import MembershipIndex
from edge.site import Site

_BATCH_SIZE = 500  # People per query, to bound memory use.


class PersonIndex:
    """A thread-safe search index of people for a long-running process. Only changed people are reloaded."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._revision = -1
        self._zone: tzinfo | None = None
        self._pending_ids: list[str] = []
        self._pending_person_ids: set[str] = set()
        self._attributes: dict[str, PersonAttributes] = {}
        self._labels: dict[str, str] = {}
        self._normalised_labels: dict[str, str] = {}
        self._sort_keys: dict[str, str] = {}
        self._memberships = MembershipIndex()
        self._word_counts = Counter[str]()  # Of the normalised labels.

    def find_ids(self, site: Site, query: str, person_filter: PersonFilter) -> tuple[list[str], bool]:
        """Return the ids that match `query` and `person_filter`, and whether the matches are fuzzy.

        Exact matches are sorted by name, and fuzzy matches by similarity.
        """
        with self._lock:
            self._refresh_cache(site)
            labels, normalised_labels = self._labels, self._normalised_labels
            exact_ids = search.find_matches(query, labels, normalised_labels) if query else list(labels)
            ids = exact_ids or search.find_fuzzy_matches(
                query, labels, normalised_texts=normalised_labels, vocabulary=self._word_counts
            )
            if person_filter != PersonFilter():
                predicate = build_predicate(site, person_filter)
                ids = [id for id in ids if predicate(self._attributes[id])]
            if exact_ids:  # The sort is fast, because only the people added since loading are out of order.
                ids.sort(key=self._sort_keys.__getitem__)
        return ids, bool(ids) and not exact_ids

    def get_attributes(self, site: Site, person_ids: list[str]) -> dict[str, PersonAttributes]:
        """Return the attributes of the `person_ids` that exist, in the same order."""
        with self._lock:
            self._refresh_cache(site)
            return {id: self._attributes[id] for id in person_ids if id in self._attributes}

    def find_exact_ids(self, site: Site, query: str) -> list[str]:
        with self._lock:
            self._refresh_cache(site)
            return search.find_matches(query, self._labels, self._normalised_labels)

    def partition_by_membership(self, site: Site, is_current_only: bool = False) -> dict[Access, list[str]]:
        with self._lock:
            self._refresh_cache(site)
            return self._memberships.partition_ids(site.clock.now() if is_current_only else None)

    def _refresh_cache(self, site: Site) -> None:
        """Reload the changed people. A concurrent change is reloaded again by the next call."""
        roster, zone, pending_ids = site.roster, site.zone, site.roster.get_pending_ids()
        pending_person_ids = self._pending_person_ids
        if pending_ids != self._pending_ids:
            subjects = (subject for subject, _ in roster.list_pending_field_changes())
            pending_person_ids = set(filter(fields.is_person, subjects))
        with roster.open_snapshot():
            revision = roster.get_revision()
            if (revision, zone, pending_ids) == (self._revision, self._zone, self._pending_ids):
                return
            since_revision = self._revision if zone == self._zone and revision >= self._revision else -1
            changed_ids = roster.list_changed_ids(since_revision)
            person_count = roster.count_people()
        self._load_people(site, [*changed_ids, *pending_person_ids, *self._pending_person_ids], zone)
        if pending_person_ids or len(self._labels) != person_count:  # A deleted row has no revision.
            self._load_people(site, list(self._labels.keys() - roster.list_person_ids(-1)), zone)
        self._revision, self._zone = revision, zone
        self._pending_ids, self._pending_person_ids = pending_ids, pending_person_ids

    def _load_people(self, site: Site, person_ids: list[str], zone: tzinfo) -> None:
        """Store the current entries of `person_ids`, and delete those of people who no longer exist."""
        missing_ids = self._labels.keys() & person_ids
        with site.roster.effective_snapshot_of(person_ids):
            for offset in range(0, len(person_ids), _BATCH_SIZE):
                for person in site.roster.get_people(person_ids[offset : offset + _BATCH_SIZE]):
                    id, member_id = person.id, person.member or ""
                    missing_ids.discard(id)
                    self._attributes[id] = attributes = get_attributes(person, zone)
                    self._memberships.set_person(id, attributes.access, attributes.end, person.suspended)
                    self._labels[id] = f"{person.name} {member_id}".rstrip()
                    self._discard_words(id)
                    self._normalised_labels[id] = search.normalise_text(self._labels[id])
                    self._word_counts.update(self._normalised_labels[id].split())
                    self._sort_keys[id] = f"{to_name_key(person.name)}\0{to_name_key(member_id)}\0{id}"
        for id in missing_ids:
            self._memberships.remove_person(id)
            self._discard_words(id)
            del self._attributes[id], self._labels[id], self._normalised_labels[id], self._sort_keys[id]

    def _discard_words(self, person_id: str) -> None:
        for word in self._normalised_labels.get(person_id, "").split():
            self._word_counts[word] -= 1
            if not self._word_counts[word]:
                del self._word_counts[word]


def complete_name(site: Site, index: PersonIndex, query: str) -> str:
    """Return the id of the only person who partly matches `query`, the text of a search box.

    Return `query` unchanged if `query` matches a person exactly or matches nobody. Raise `InputError` if
    several people match partly.
    """
    if site.roster.find_people_by_name(query):
        return query
    if not (ids := index.find_exact_ids(site, query)):
        return query
    if ids[1:]:
        raise InputError(f"{len(ids):,} people match {query}: type more of the name, or the member id")
    return ids[0]
