"""Conversion of a roster of the earlier formats, from a database, a backup or a broker, to records."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from edge.domain import fields
from edge.domain.changes import TOMBSTONE, UNKNOWN, Change
from edge.domain.legacy.positions import EpochOrder
from edge.domain.people import AssignedCard, Code, Document, Hand, Person, get_legacy_credential_id
from edge.domain.person_records import to_field_values
from edge.domain.versions import ZERO_VERSION, Version

# A person id (None for a rule), then the path of a value. A key without a stamp uses its longest prefix's.
StampKey = tuple[str | None, ...]
_CONSENT_KEYS = ("consent", "consented", "consent_taken_by")
OBSOLETE_RULE_FIELD = "mode/copied"


class LegacyRoster:
    """Gives versions to a roster's values from its `stamps`.

    A stamp is [epoch, seq], followed by a true value if the roster lacks the data that was added there.
    Unless it lacks that data, a stamp is valid up to `marks`, the last applied sequence number of each epoch.
    """

    def __init__(self, marks: Mapping[str, int], stamps: Mapping[StampKey, Any], is_follower: bool) -> None:
        self._marks, self._stamps, self._is_follower = marks, stamps, is_follower
        self._order = EpochOrder(marks)
        self._keys_by_owner: dict[str | None, list[StampKey]] = defaultdict(list)
        for key in filter(None, stamps):
            self._keys_by_owner[key[0]].append(key)

    @classmethod
    def from_json(cls, document: Document, is_follower: bool) -> "LegacyRoster":
        """Read the `stamps` of a backup or a manifest."""
        stamps = {
            (*prefix, *suffix): stamp
            for stamp, prefixes, *suffixes in document["kept"]
            for prefix in prefixes
            for suffix in suffixes or [()]
        }
        return cls(document["known"], stamps, is_follower)

    @classmethod
    def at_position(cls, epoch: str, seq: int, is_follower: bool) -> "LegacyRoster":
        """Return a roster without stamps, as in release 0.1.0, that has every change up to a position."""
        return cls({epoch: seq}, {(): [epoch, seq]}, is_follower)

    def get_latest_version(self, subject: str) -> Version:
        """Return the version of the roster's last change, for a field of `subject`."""
        return self._to_version(subject, *[("", 0), *self._marks.items()][-1])

    def convert_erasure(self, person_id: str) -> dict[str, Change]:
        return {fields.ERASED: Change(fields.ERASED, self.get_latest_version(person_id), True)}

    def convert_suspension(self, person_id: str) -> dict[str, Change]:
        version, _ = self._find_stamp(person_id, (person_id, fields.SUSPENDED))
        # One less than the version in the person's record, which also has the reason for the suspension.
        version = version._replace(counter=version.counter - 1)
        return {fields.SUSPENDED: Change(fields.SUSPENDED, version, True)}

    def convert_rules(self, rules: Iterable[tuple[str, str, Document]]) -> dict[str, dict[str, Change]]:
        """Return the records of the rule subjects. `rules` are (kind, name, document)."""
        values: dict[str, Any] = {f"{key[1]}/{key[2]}": None for key in self._keys_by_owner[None] if key[2:]}
        values |= {f"{kind}/{name}": document for kind, name, document in rules}
        values.pop(OBSOLETE_RULE_FIELD, None)
        return {
            subject: self._build_record(
                subject,
                None,
                {
                    field: ((None, *field.split("/", 1)), value)
                    for field, value in values.items()
                    if fields.get_rule_subject(field) == subject
                },
            )
            for subject in fields.RULE_SUBJECTS
        }

    def convert_person(self, person: Person, code_hashes: Mapping[str, str]) -> dict[str, Change]:
        """Return the record of `person`, without templates. `code_hashes` is keyed by code id."""
        values = to_field_values(person, code_hashes)
        for key in self._keys_by_owner.get(person.id, ()):
            if key[2:] and key[1] in (fields.HAND, fields.CARD):
                values.setdefault(f"{key[1]}/{key[2]}", TOMBSTONE)
        slots = {code.id: "duress" if code.duress else "ordinary" for code in person.codes}
        keyed_values = {
            field: ((person.id, *_get_stamp_path(field, slots)), value) for field, value in values.items()
        }
        return self._build_record(person.id, person.id, keyed_values)

    def convert_exported_person(self, document: Document) -> dict[str, Change]:
        """Return the record, with templates, of a person in a backup or a retained message."""
        person = _parse_person(document)
        hashes = {code.id: row["hash"] for code, row in zip(person.codes, document["codes"], strict=True)}
        templates = {f"{fields.TEMPLATE}/{hand['id']}": hand["template"] for hand in document["hands"]}
        return self.convert_person(person, hashes) | {
            field: Change(field, ZERO_VERSION, template) for field, template in templates.items()
        }

    def _build_record(
        self, subject: str, owner: str | None, keyed_values: Mapping[str, tuple[StampKey, Any]]
    ) -> dict[str, Change]:
        baseline, changes = self._find_stamp(subject, (owner,))[0], []
        has_stamps = bool(self._keys_by_owner.get(owner))
        for field, (key, value) in keyed_values.items():
            version, is_missing = self._find_stamp(subject, key) if has_stamps else (baseline, False)
            if is_missing and value is TOMBSTONE and (fields.is_private(field) or key[1] == fields.CODE):
                value = UNKNOWN
            changes.append(Change(field, version, value))
        baseline = min([baseline, *(change.version for change in changes)])
        return {
            change.field: change
            for change in (*changes, Change(fields.BASELINE, baseline, True))
            if change.value is not TOMBSTONE or change.version > baseline
        }

    def _find_stamp(self, subject: str, key: StampKey) -> tuple[Version, bool]:
        """Return (the version of `key`, whether the roster lacks its data)."""
        prefixes = (key[:length] for length in range(len(key), -1, -1))
        epoch, seq, *missing = next(filter(None, map(self._stamps.get, prefixes)), ("", 0))
        seq = seq if any(missing) else max(seq, self._marks.get(epoch, 0))
        return self._to_version(subject, epoch, seq), any(missing)

    def _to_version(self, subject: str, epoch: str, seq: int) -> Version:
        is_follower_copy = self._is_follower and fields.is_shared(subject)
        return self._order.to_version(epoch, seq, is_follower_copy=is_follower_copy, is_state=True)


def _get_stamp_path(field: str, slots: Mapping[str, str]) -> tuple[str, ...]:
    """Return the stamp key of a person's `field`, without the person id. `slots` is keyed by code id."""
    kind, _, item_id = field.partition("/")
    if kind in (fields.GROUPS, *fields.ACCESS_LIMITS):
        return ("access",)
    if kind in (fields.LOST, fields.LISTED):
        return fields.CARD, item_id
    if kind == fields.CODE or field in fields.CODE_SLOTS.values():
        return fields.CODE, slots.get(item_id, item_id)
    return (kind, item_id) if item_id else (kind,)


def _parse_person(document: Document) -> Person:
    """Parse an exported person. A key that commit a0f3761 added is absent if it has its default value."""
    person_id, consent = document["id"], [document[key] for key in _CONSENT_KEYS]
    code_ids = document.get("code_ids") or [
        get_legacy_credential_id(person_id, "duress" if code["duress"] else "code")
        for code in document["codes"]
    ]
    panel_card = [get_legacy_credential_id(person_id, "card"), document["card"], False, False]
    return Person(
        id=person_id,
        name=document["name"],
        member=document.get("member"),
        **dict(zip(_CONSENT_KEYS, consent, strict=True)),
        suspended=bool(document["suspended"]),
        unlisted=document.get("unlisted", False),
        imported=document.get("imported", False),
        access=document["access"],
        last_used=document["last_used"],
        hands=tuple(
            Hand._make(
                [
                    *(hand[key] for key in Hand._fields[:6]),
                    *document.get("consents", {}).get(hand["id"], consent),
                ]
            )
            for hand in document["hands"]
        ),
        codes=tuple(Code(id, code["duress"]) for id, code in zip(code_ids, document["codes"], strict=True)),
        cards=tuple(map(AssignedCard._make, document.get("cards", [panel_card] if document["card"] else []))),
        lost_cards=tuple(map(AssignedCard._make, document.get("lost_cards", []))),
    )
