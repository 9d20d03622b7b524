"""The report of a restore: which changes were reapplied and which were lost."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from edge.domain import fields
from edge.domain.changes import UNKNOWN, Record, get_data
from edge.domain.person_records import get_access, get_active_credentials, get_suspension, list_missing_values
from edge.operations.backup.roll_forward import RecoveryResult
from edge.store.roster.transaction import RosterTransaction

_ADDED_PHRASES = {fields.HAND: "hand enrolled", fields.CODE: "code set", fields.CARD: "card added"}
_CHANGED_PHRASES = {
    fields.NAME: "renamed",
    fields.MEMBER: "member id changed",
    fields.CONSENT: "consent recorded",
    fields.IMPORTED: "on the member list",
}
_LOST_PHRASES = {
    fields.NAME: "added since the backup, and no record has their name",
    fields.HAND: "enrol their hand again",
    fields.CODE: "set their code again",
    fields.CARD: "add their card again",
    fields.MEMBER: "set their member id again",
    fields.CONSENT: "their latest consent is lost",
}


@dataclass
class RestoreReport:
    """The outcome of a restore, for display to the user.

    `same_site` is true if the data directory already held the site that made the backup. `kept_log` is true
    if the existing audit log stayed in use. `reapplied_lines` and `lost_lines` describe the changes made
    after the backup that were, and were not, recovered.
    """

    backup_time: str
    same_site: bool
    kept_log: bool
    has_later_history: bool  # Whether a log, roster or archive covered the time after the backup.
    person_count: int = 0
    erased_count: int = 0  # People in the backup who were erased after it.
    suspended_count: int = 0
    reapplied_lines: list[str] = field(default_factory=list)  # One line per person or rule.
    lost_lines: list[str] = field(default_factory=list)


def populate_report(report: RestoreReport, change: RosterTransaction, recovery: RecoveryResult) -> None:
    """Fill in `report` by comparing the records of `change` with the backup's records in `recovery`."""
    names = change.roster.get_names()
    report.person_count = len(names)
    for subject, before in recovery.backup_records.items():
        after, label = change.records.get_record(subject), names.get(subject, f"id {subject}")
        if not fields.is_person(subject):
            report.reapplied_lines += _describe_rule_changes(before, after)
            continue
        phrases = list(dict.fromkeys(_describe_person_changes(before, after)))
        report.erased_count += "erased" in phrases
        report.suspended_count += "suspended" in phrases
        missing_values = set(list_missing_values(after)).difference(list_missing_values(before))
        lost_phrases = sorted({_LOST_PHRASES[kind] for kind, _ in missing_values})
        for lines, line_phrases in ((report.reapplied_lines, phrases), (report.lost_lines, lost_phrases)):
            lines += [f"{label}: {', '.join(line_phrases)}"] if line_phrases else []
    report.lost_lines += (f"id {id}: {_LOST_PHRASES[fields.NAME]}" for id in recovery.lost_person_ids)
    local_rules = change.records.get_record(fields.LOCAL_RULES)
    report.lost_lines += (
        f"{rule_field.replace('/', ' ')}: its key is lost, so set it up again"
        for rule_field in recovery.rules_without_keys
        if not get_data(local_rules, rule_field)
    )
    report.reapplied_lines.sort()
    report.lost_lines.sort()
    for event in recovery.corrupt_events:
        subject_name = names.get(event.person or "", "the rules")
        report.lost_lines.append(
            f"{subject_name}: event {event.seq} ({event.type}) is corrupt, so check what it changed"
        )
    if recovery.has_pruned_changes:
        report.lost_lines.append("changes that the log has pruned since the backup: check everyone's access")


def _describe_person_changes(before: Record, after: Record) -> Iterator[str]:
    was_present, is_present = (bool(get_data(record, fields.NAME)) for record in (before, after))
    if not is_present:
        yield from ["erased" if fields.ERASED in after else "removed"] * was_present
        return
    if not was_present:
        yield "added"
    for key, phrase in _CHANGED_PHRASES.items() if was_present else ():
        if get_data(before, key) != get_data(after, key) and not (
            key in after and after[key].value is UNKNOWN
        ):
            yield phrase
    if bool(get_suspension(before)) != bool(get_suspension(after)):
        yield "suspended" if get_suspension(after) else "resumed"
    if was_present and get_access(before) != get_access(after):
        yield "access changed"
    old_kinds, new_kinds = get_active_credentials(before), get_active_credentials(after)
    yield from (f"{kind} removed" for id, kind in old_kinds.items() if id not in new_kinds)
    yield from (_ADDED_PHRASES[kind] for id, kind in new_kinds.items() if id not in old_kinds)
    duress_fields = (f"{fields.DURESS}/{id}" for id in old_kinds.keys() & new_kinds.keys())
    if any(get_data(before, key) != get_data(after, key) for key in duress_fields):
        yield "duress hand changed"


def _describe_rule_changes(before: Record, after: Record) -> Iterator[str]:
    for rule_field in (before.keys() | after.keys()) - {fields.BASELINE}:
        if (rule := get_data(after, rule_field)) == get_data(before, rule_field):
            continue
        kind, _, name = rule_field.partition("/")
        if rule_field == fields.GENERATION_FIELD:
            yield "the backup's people and shared rules: discarded on joining or leaving a station"
        elif rule is not None and kind == "mode" and "on" in rule:
            yield f"{name}: {'on' if rule['on'] else 'ended'}"
        elif rule is not None and kind == fields.DOOR_RULE_KIND:
            yield f"door {rule.get('name', name)}: {'removed' if rule.get('removed') else 'added'}"
        else:
            yield f"{kind} {name}: {'removed' if rule is None else 'set'}"
