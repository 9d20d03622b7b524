"""The write operations on the roster. They run in one transaction, and identify people and hands by id."""

import json
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from edge.clock import Clock, format_timestamp
from edge.domain import events, fields
from edge.domain.change_events import describe_merge, encode_for_log
from edge.domain.changes import TOMBSTONE, Change, Record, get_data, is_revocation
from edge.domain.events import NewEvent
from edge.domain.names import clean_consent, clean_member_id, clean_name, to_name_key
from edge.domain.people import LOST, UNLISTED, Document, generate_id
from edge.domain.person_records import get_active_credentials, iter_ids
from edge.domain.versions import ZERO_VERSION, Version
from edge.errors import ConflictError, NotFoundError
from edge.store.roster.reader import RosterReader
from edge.store.roster.record_editor import RecordEditor
from edge.store.roster.replication_state import GENERATION_RULE, build_follower_error, is_follower
from hw.osdp.cards import Card

MAX_HANDS = 4
_CODE_IN_USE_MESSAGE = "that code is already in use: choose another"
# A change for the pending file must outrank the uncommitted changes of the transaction that holds the lock.
_PENDING_VERSION_STEP = 1_000_000


class RosterTransaction:
    """A transaction from `Roster.change`. Its operations append their log events to `entries`.

    On a follower, an operation that changes shared data raises `NotPermittedError`, unless it only revokes
    or `is_replication` is true. `has_private_data` becomes true when data is stored that `entries` omit.
    """

    def __init__(self, roster: RosterReader, clock: Clock, actor: str, is_replication: bool = False) -> None:
        self.roster = roster
        self.revision = roster.get_revision() + 1
        self.records = RecordEditor(roster, self.revision)
        self.entries: list[NewEvent] = []
        self.has_private_data = False
        self._db, self._clock, self._actor, self._is_replication = roster.db, clock, actor, is_replication
        self.now, self._is_clock_trusted = clock.now(), clock.is_trusted()
        self._timestamp = format_timestamp(self.now)
        self._version: Version | None = None  # The version that this transaction last allocated.

    def log_event(
        self, event_type: str, person_id: str | None = None, reason: str | None = None, **detail: Any
    ) -> None:
        if event_type in events.CHANGE_TYPES:  # Only an event of an earlier format lacks this key.
            detail.setdefault(events.CHANGES_KEY, {})
        time_fields: dict[str, Any] = {"time": self._timestamp, "clock_trusted": self._is_clock_trusted}
        self.entries.append(
            NewEvent(event_type, person_id, reason, actor=self._actor, detail=detail, **time_fields)
        )

    def log_merge(self, subject: str, before: Record, after: Record) -> None:
        """Log the changes that the record `after` has and the record `before` lacks."""
        for entry in describe_merge(subject, before, after):
            self.log_event(entry.type, entry.person, entry.reason, **entry.detail)

    def merge_records(self, records: Iterable[tuple[str, Record]], log_new_subjects: bool = True) -> None:
        """Merge and log `records`, which are (subject, record) pairs from another replica.

        Unless `log_new_subjects` is true, a subject that the roster did not have is logged only if erased.
        """
        for subject, record in records:
            before, after = self.records.merge(subject, record.values())
            if log_new_subjects or before or fields.ERASED in after:
                self.log_merge(subject, before, after)
        self.resolve_conflicts()

    def resolve_conflicts(self) -> None:
        """Remove each member id, code and card that a merge gave to two people from its earlier holder."""
        while self.records.tables.conflicts:
            person_id, field = self.records.tables.conflicts.pop()
            record, (kind, _, credential_id) = self.records.get_record(person_id), field.partition("/")
            if kind == fields.MEMBER:
                self._remove_lost_member_id(person_id, record)
            elif credential_id in get_active_credentials(record):
                field, value = (
                    (f"{fields.LOST}/{credential_id}", True) if kind == fields.CARD else (field, None)
                )
                self.log_merge(
                    person_id, *self.records.merge(person_id, [Change(field, ZERO_VERSION, value)])
                )

    def _remove_lost_member_id(self, person_id: str, record: Record) -> None:
        if get_data(record, fields.MEMBER) and not self.roster.get_person(person_id).member:
            if is_follower(self.roster):  # The station decides, and sends the result.
                self.records.forget_fields(person_id, [fields.MEMBER])
            else:
                removal = record[fields.MEMBER]._replace(value=TOMBSTONE)
                self.log_merge(person_id, *self.records.merge(person_id, [removal]))

    def dry_run(self, operation: Callable[["RosterTransaction"], object]) -> list[NewEvent]:
        """Run `operation`, roll it back, and return the events that it would log. Exceptions propagate."""
        self.records.save()
        scratch_change = RosterTransaction(self.roster, self._clock, self._actor)
        with self._db.rollback_savepoint():
            operation(scratch_change)
        return scratch_change.entries

    def allocate_version(self, replaced_changes: Iterable[Change] = ()) -> Version:
        """Return a version that outranks all merged changes and `replaced_changes`."""
        state = self.records.state
        if self._version != state.version or any(
            change.version >= state.version for change in replaced_changes
        ):
            step = _PENDING_VERSION_STEP if self._db.has_shadow_tables and not self._version else 1
            self._version = state.version = state.version.advance(self.now, step)
        return state.version

    @cached_property
    def _may_only_revoke(self) -> bool:
        return not self._is_replication and is_follower(self.roster)

    def _write_fields(
        self,
        subject: str,
        values: Mapping[str, Any],
        event_type: str,
        reason: str | None = None,
        **detail: Any,
    ) -> None:
        """Set the fields of `subject` to `values` with a new version, and log one event with `detail`."""
        record = self.records.get_record(subject)
        if fields.is_shared(subject) and self._may_only_revoke:
            changes = [Change(field, ZERO_VERSION, value) for field, value in values.items()]
            if not (changes and all(map(is_revocation, changes))):
                raise build_follower_error()
        else:
            version = self.allocate_version(record[field] for field in values if field in record)
            changes = [Change(field, version, value) for field, value in values.items()]
        self.records.merge(subject, changes)
        self.has_private_data |= any(
            change.has_data and fields.is_private(change.field) for change in changes
        )
        person_id = subject if fields.is_person(subject) else None
        self.log_event(event_type, person_id, reason, **detail, **encode_for_log(changes))

    def _get_person_record(self, person_id: str) -> Record:
        if not get_data(record := self.records.get_record(person_id), fields.NAME):
            raise NotFoundError(f"there is no person {person_id}: they may just have been erased")
        return record

    def _update_person(self, person_id: str, values: Mapping[str, Any], *event: Any, **detail: Any) -> None:
        """Call `_write_fields`, or raise `NotFoundError` if there is no person `person_id`."""
        self._get_person_record(person_id)
        self._write_fields(person_id, values, *event, **detail)

    def add_person(
        self,
        name: str,
        consent: str | None = None,
        *,
        member_id: str | None = None,
        access: Mapping[str, Any] | None = None,
        imported: bool = False,
        person_id: str | None = None,
    ) -> str:
        """Add a person and return their id. `access` defaults to every door only if the site has no group."""
        person_id = person_id or generate_id()
        access = access or {"everywhere": self.roster.is_default_access_unrestricted()}
        values = {
            fields.NAME: clean_name(name),
            fields.MEMBER: self._check_member_id(person_id, member_id),
            fields.CONSENT: None if consent is None else self._build_consent(consent),
            fields.IMPORTED: imported or None,
            **fields.split_access(access),
        }
        values = {field: value for field, value in values.items() if value is not None}
        detail = {"access": access} | ({"imported": True} if imported else {})
        self._write_fields(person_id, values, events.ADDED, None, **detail)
        return person_id

    def _check_member_id(self, person_id: str, member_id: str | None) -> str | None:
        """Return the normalised `member_id`. Raise `ConflictError` if it belongs to another person."""
        if member_id is None:
            return None
        sql = "SELECT name FROM people WHERE member_key = ? AND id != ?"
        member_id = clean_member_id(member_id)
        if holder_name := self._db.fetch_value(sql, [to_name_key(member_id), person_id]):
            raise ConflictError(f"the member id {member_id} belongs to {holder_name}")
        return member_id

    def rename_person(self, person_id: str, name: str) -> None:
        self._update_person(person_id, {fields.NAME: clean_name(name)}, "person_renamed")

    def set_member_id(self, person_id: str, member_id: str | None) -> None:
        member_id = self._check_member_id(person_id, member_id)
        self._update_person(person_id, {fields.MEMBER: member_id}, "member_id_changed")

    def mark_imported(self, person_id: str, card_ids: Iterable[str] = ()) -> None:
        """Mark the person and `card_ids` as imported. An import that omits them suspends or removes them."""
        flags = [fields.IMPORTED, *(f"{fields.LISTED}/{card_id}" for card_id in card_ids)]
        self._update_person(person_id, dict.fromkeys(flags, True), "person_listed")

    def record_consent(self, person_id: str, consent: str) -> None:
        """Store the person's `consent`, which is copied to each hand that is added afterwards."""
        self._update_person(person_id, {fields.CONSENT: self._build_consent(consent)}, "consent_recorded")

    def _build_consent(self, consent: str) -> list[str]:
        return [clean_consent(consent), self._timestamp, self._actor]

    def set_suspended(self, person_id: str, suspended: bool, reason: str | None = None) -> None:
        """Suspend or resume the person. Resuming also lifts the followers' suspensions that have arrived."""
        record = self._get_person_record(person_id)
        values: dict[str, Any]
        if not suspended:
            follower_flags = (f"{fields.SUSPENSION}/{id}" for id in iter_ids(record, fields.SUSPENSION))
            values = dict.fromkeys([fields.SUSPENDED, *follower_flags], TOMBSTONE)
        elif self._may_only_revoke:
            values = {f"{fields.SUSPENSION}/{self._suspension_id}": True}
        else:
            values = {fields.SUSPENDED: UNLISTED if reason == UNLISTED else True}
        self._write_fields(person_id, values, events.SUSPENDED if suspended else events.RESUMED, reason)

    @cached_property
    def _suspension_id(self) -> str:
        return generate_id()

    def set_access(self, person_id: str, access: Mapping[str, Any], given_keys: Iterable[str] = ()) -> None:
        """Replace the person's `access` document. It is logged, so it must contain no name or secret.

        A field gets a new version if its value changes, or if `given_keys` shows that the operator chose it.
        """
        record = self._get_person_record(person_id)
        given_fields = {fields.GROUPS if key == "everywhere" else key for key in given_keys}
        new_values = fields.split_access(access)
        if fields.VISITOR in record:
            new_values.setdefault(fields.VISITOR, TOMBSTONE)
        given_fields |= {field for field, value in new_values.items() if value != get_data(record, field)}
        # These two share a version, so that no merge leaves a pass's end without its flag.
        if fields.VISITOR in new_values and given_fields & {fields.VISITOR, fields.EXPIRES}:
            given_fields |= {fields.VISITOR, fields.EXPIRES}
        values = {field: value for field, value in new_values.items() if field in given_fields}
        self._write_fields(person_id, values, events.ACCESS_CHANGED, access=access)

    def set_code(self, person_id: str, code: str | None, *, duress: bool = False) -> None:
        """Set the person's ordinary or `duress` PIN to `code`, or remove that PIN if `code` is None."""
        slot = fields.CODE_SLOTS[duress]
        current = self._get_person_record(person_id).get(slot)
        if (
            current
            and current.has_data
            and self._db.fetch_value("SELECT 1 FROM codes WHERE id = ?", [current.value])
        ):
            self.remove_code(current.value)
        elif current and current.value is not TOMBSTONE and code is None and not self._may_only_revoke:
            # A restore lost the code's hash, which another source may still supply.
            self._write_fields(
                person_id, {slot: TOMBSTONE}, "code_removed", code=current.value or None, duress=duress
            )
        if code is not None:
            if self.roster.is_code_in_use(code):
                raise ConflictError(_CODE_IN_USE_MESSAGE)
            code_id = generate_id()
            values = {slot: code_id, f"{fields.CODE}/{code_id}": self.roster.build_stored_hash(code)}
            self._write_fields(person_id, values, "code_set", code=code_id, duress=duress)

    def remove_code(self, code_id: str) -> None:
        """Delete the code `code_id`, if it exists."""
        for person_id, duress in self._db.fetch_all(
            "SELECT person, duress FROM codes WHERE id = ?", [code_id]
        ):
            # Clearing the slot also revokes a newer code that a restored station has yet to recover.
            slots = [] if self._may_only_revoke else [fields.CODE_SLOTS[duress]]
            values = dict.fromkeys([f"{fields.CODE}/{code_id}", *slots], TOMBSTONE)
            self._write_fields(person_id, values, "code_removed", code=code_id, duress=bool(duress))

    def add_card(self, person_id: str, card: Card, *, imported: bool = False) -> str:
        """Assign `card` to the person, and return the new card id. The card number is not logged."""
        for holder_id in self.roster.find_card_holders(card):
            raise ConflictError(f"that card number belongs to {self.roster.get_person(holder_id).label}")
        card_id = generate_id()
        values: dict[str, Any] = {f"{fields.CARD}/{card_id}": [str(card), True]}
        values |= {f"{fields.LISTED}/{card_id}": True} if imported else {}
        self._update_person(person_id, values, "card_set", card=card_id)
        return card_id

    def remove_card(self, card_id: str, reason: str | None = LOST) -> None:
        """Mark the card `card_id` as lost, or as unlisted if `reason` is that. Ignore an inactive card."""
        if person_id := self._db.fetch_value("SELECT person FROM cards WHERE id = ? AND NOT lost", [card_id]):
            values = {f"{fields.LOST}/{card_id}": UNLISTED if reason == UNLISTED else True}
            self._write_fields(person_id, values, "card_removed", reason, card=card_id)

    def add_hand(
        self, person_id: str, template: bytes, template_format: int, *, label: str = "", duress: bool = False
    ) -> str:
        """Store `template`, whose format number is `template_format`, as a new hand, and return its id.

        `label` is "left", "right" or empty, and `duress` makes it a duress hand. Raise `ConflictError` above
        `MAX_HANDS`.
        """
        person, hand_id = self.roster.get_person(person_id), generate_id()
        if len(person.hands) >= MAX_HANDS:
            raise ConflictError(f"a person can have at most {MAX_HANDS} hands enrolled: use --replace")
        consent = person.consent, person.consented, person.consent_taken_by
        values: dict[str, Any] = {
            f"{fields.HAND}/{hand_id}": [label, template_format, self._timestamp, *consent]
        }
        values |= {f"{fields.DURESS}/{hand_id}": True} if duress else {}
        self._write_fields(person_id, values, "hand_enrolled", hand=hand_id, duress=duress)
        template_field = f"{fields.TEMPLATE}/{hand_id}"
        self.records.merge(person_id, [Change(template_field, ZERO_VERSION, b64encode(template).decode())])
        if self._is_clock_trusted:
            self._db.execute("UPDATE people SET idle_since = ? WHERE id = ?", [self._timestamp, person_id])
        return hand_id

    def remove_hand(self, hand_id: str, reason: str = "replaced") -> None:
        values = {f"{fields.HAND}/{hand_id}": TOMBSTONE}
        self._write_fields(self._get_owner_id(hand_id), values, "hand_removed", reason, hand=hand_id)

    def set_duress(self, hand_id: str, duress: bool) -> None:
        values = {f"{fields.DURESS}/{hand_id}": duress or TOMBSTONE}
        self._write_fields(self._get_owner_id(hand_id), values, "hand_changed", hand=hand_id, duress=duress)

    def _get_owner_id(self, hand_id: str) -> str:
        if hand := self.roster.find_hand(hand_id):
            return hand.person
        raise NotFoundError(f"there is no hand {hand_id}")

    def erase_person(self, person_id: str, identity_hashes: list[str] | None = None) -> None:
        """Delete the person's data and store a permanent tombstone for `person_id`, even if it is unknown.

        The tombstone holds `identity_hashes`, from `edge.operations.erased_members`.
        """
        if fields.ERASED not in self.records.get_record(person_id):
            self._write_fields(person_id, {fields.ERASED: identity_hashes or True}, events.ERASED)

    def discard_shared_data(self, reason: str) -> None:
        """Delete the people and shared rules without tombstones, and log that with `reason`.

        No older backup or log brings them back, but a station can send them again.
        """
        self.set_rule(*GENERATION_RULE, {"reason": reason})
        for person_id in self.roster.list_person_ids():
            self.log_event(events.DROPPED, person_id, reason)
        self.records.forget_shared_records()

    def set_rule(self, kind: str, name: str, document: Document) -> None:
        """Insert or replace a rule. `document` is logged, so it must contain no person's name or secret."""
        field = f"{kind}/{name}"
        values = {field: json.loads(json.dumps(document))}  # As stored: a tuple becomes a list.
        self._write_fields(
            fields.get_rule_subject(field), values, events.RULE_SET, kind, name=name, rule=document
        )

    def remove_rule(self, kind: str, name: str) -> None:
        if self.roster.find_rule(kind, name) is None:
            raise NotFoundError(f"there is no {kind} called {name}")
        field = f"{kind}/{name}"
        self._write_fields(
            fields.get_rule_subject(field), {field: TOMBSTONE}, events.RULE_REMOVED, kind, name=name
        )

    def rotate_key(self) -> None:
        self.roster.vault.rotate_template_key()
        self.schedule_secure_erase()
        self.has_private_data = True
        self.log_event("key_rotated")

    def schedule_secure_erase(self) -> None:
        self.records.tables.schedule_secure_erase()
