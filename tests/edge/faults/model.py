"""A reference model of what each door holds after data loss. It shares no code with the product.

Every change has a global sequence number. A roster, a log, an audit archive and the broker's retained state
are each a set of changes, and a merge is their union. A key's value is that of its latest change.

    (field, person)                  name, member_id, consent, suspended, imported, groups, starts, expires
                                     or method
    ("hand" or "card", person, id)   a `Credential`
    ("code", person, is_duress)      the `Credential` in the ordinary or the duress PIN slot
    ("duress", person, id)           a hand's duress flag
    ("door_suspension", person, id)  one suspension at the follower
    ("removed", person, id)          the reason for the final removal of a credential or a door suspension
    ("erased", person), ("group", name), ("lockdown", door)
"""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import NamedTuple

CREDENTIAL_KINDS = ("hand", "code", "card")
PRIVATE_FIELDS = ("name", "member_id", "consent", *CREDENTIAL_KINDS)
# A value that no source retains. The product may store anything for it.
UNSPECIFIED = "<unspecified>"
# These dates are before or after every time to which a simulated clock is set.
PAST_START, PAST_EXPIRY = date(2000, 1, 1), date(2001, 1, 1)
FUTURE_START, FUTURE_EXPIRY = date(2150, 1, 1), date(2200, 1, 1)


class Change(NamedTuple):
    seq: int
    key: tuple
    value: object


class Credential(NamedTuple):
    """One assignment of a hand, PIN or card. `id` increases with time, and `text` is what the door reads."""

    id: int
    person: str
    kind: str
    text: str
    is_imported: bool = False


@dataclass(frozen=True)
class Replica:
    """A set of changes. `payloads` are the changes to `PRIVATE_FIELDS` whose values the replica retains."""

    changes: frozenset = frozenset()
    payloads: frozenset = frozenset()

    @classmethod
    def from_changes(cls, changes):
        return cls(frozenset(changes), frozenset(c for c in changes if c.key[0] in PRIVATE_FIELDS))

    def __or__(self, other):
        return Replica(self.changes | other.changes, self.payloads | other.payloads)

    def redact_payloads(self, retained_fields=()):
        return Replica(self.changes, frozenset(c for c in self.payloads if c.key[0] in retained_fields))

    def exclude_lockdown(self):
        return Replica(frozenset(c for c in self.changes if c.key[0] != "lockdown"), self.payloads)

    @cached_property
    def latest_changes(self):
        return {change.key: change for change in sorted(self.changes, key=lambda change: change.seq)}

    @cached_property
    def people(self):
        keys = self.latest_changes
        return sorted(key[1] for key in keys if key[0] == "name" and ("erased", key[1]) not in keys)

    @cached_property
    def credentials(self):
        """The credentials that are stored and usable, oldest first."""
        return sorted(
            change.value
            for change in self.list_credential_changes()
            if change in self.payloads and not self.get_removal_reasons(change.value)
        )

    def list_credential_changes(self):
        """Return the latest change to each credential key, including removed credentials."""
        changes = self.latest_changes.values()
        return [c for c in changes if c.key[0] in CREDENTIAL_KINDS and c.value and c.key[1] in self.people]

    def get_removal_reasons(self, credential):
        """A card that was added again after a restore is also removed by the removal of that later copy."""
        key = ("removed", credential.person, credential.id)
        if key in self.latest_changes:
            return {c.value for c in self.changes if c.key == key}
        copies = [c.value for c in self.payloads if c.key[:2] == ("card", credential.person)]
        later_ids = [card.id for card in copies if card.text == credential.text and card.id > credential.id]
        is_copy_removed = any(("removed", credential.person, id) in self.latest_changes for id in later_ids)
        return {"conflict"} if is_copy_removed else set()

    def get_value(self, *key):
        change = self.latest_changes.get(key)
        is_cleared_slot = key[0] == "code" and change and change.value is None
        if change and key[0] in PRIVATE_FIELDS and change not in self.payloads and not is_cleared_slot:
            return UNSPECIFIED
        return change and change.value

    def get_member_id(self, person):
        """Return the member id of `person`, or None while another person has it from a later assignment."""
        member_id, seq = self.get_value("member_id", person), self.latest_changes["member_id", person].seq
        later_owners = {
            c.key[1] for c in self.changes if c.key[0] == "member_id" and c.value == member_id and c.seq > seq
        }
        if member_id is None or not later_owners:
            return member_id
        current_ids = [self.get_value("member_id", owner) for owner in later_owners & {*self.people}]
        # A follower leaves the conflict to the station, which may know only an earlier id of `person`.
        has_earlier_id = any(c.key == ("member_id", person) and c.value and c.seq < seq for c in self.changes)
        return None if member_id in current_ids and not has_earlier_id else UNSPECIFIED

    def list_door_suspensions(self, person):
        keys = self.latest_changes
        suspension_ids = [key[2] for key in keys if key[:2] == ("door_suspension", person)]
        return [id for id in suspension_ids if ("removed", person, id) not in keys]

    def get_suspension(self, person):
        """Return "manual", "unlisted" (by an import) or None."""
        return "manual" if self.list_door_suspensions(person) else self.get_value("suspended", person)

    def is_duress(self, credential):
        if credential.kind == "code":
            return self.get_value("code", credential.person, True) == credential
        return bool(self.get_value("duress", credential.person, credential.id))

    def is_admitted(self, credential, door):
        person = credential.person
        return (
            not self.get_value("lockdown", door)
            and not self.get_suspension(person)
            and door in self.get_value("group", self.get_value("groups", person))
            and self.get_value("starts", person) != FUTURE_START
            and self.get_value("expires", person) != PAST_EXPIRY
            and (credential.kind == "hand" or self.get_value("method", person) != "hand")
        )

    def resolve_card_conflicts(self):
        """Return a replica in which each card is removed if a later card has the same number."""
        cards = [credential for credential in self.credentials if credential.kind == "card"]
        latest_cards = {card.text: card for card in cards}
        return self | Replica.from_changes(
            [
                Change(latest_cards[card.text].id, ("removed", card.person, card.id), "conflict")
                for card in cards
                if card != latest_cards[card.text]
            ]
        )


@dataclass
class NodeModel:
    """The expected contents of one node's roster, log and audit archive."""

    is_station: bool
    roster: Replica = Replica()
    log: Replica = Replica()
    audit_archive: Replica = Replica()

    def merge_replica(self, replica):
        self.roster = (self.roster | replica).resolve_card_conflicts()
        self.log |= self.roster.redact_payloads(["name"])

    def pull_log(self):
        """Add the log to the audit archive, which keeps only the latest name of each person."""
        payloads = frozenset(c for c in self.audit_archive.payloads if c.key[1] not in self.log.people)
        self.audit_archive = Replica(self.audit_archive.changes, payloads) | self.log

    def recover_roster(self, roster, log):
        """Replace the node's state with the merge of the surviving `roster` and `log`.

        A follower's logged names stay out of its `roster`, because it does not send them to the station.
        """
        self.roster, self.log = roster, log
        self.merge_replica(log if self.is_station else log.redact_payloads())
