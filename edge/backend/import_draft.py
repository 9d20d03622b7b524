"""An uploaded member list with its plan or its errors, and the models in which a page displays it."""

import json
import math
import secrets
from collections import Counter
from dataclasses import replace

from pydantic import BaseModel

from edge.errors import InputError, SiteDataError
from edge.formats.import_profile import ChoiceError, Field, Option, Question, Topic
from edge.formats.member_columns import Column
from edge.operations.erasure_watch import ErasureWatch
from edge.operations.member_import import ImportOptions, ImportPlan, MemberListError, build_plan
from edge.operations.member_import.problems import Finding
from edge.operations.member_import.profile import list_choices, read_profile
from edge.operations.rule_names import get_rule_names
from edge.site import Site

PAGE_SIZE = 50
_MAX_CONTROLS = 200  # The limit of the columns, and of the questions, in one form.
_ACTION_ORDER = ("suspend", "resume", "change", "add")
_OPTIONS_WITH_SUBJECT = ("status", "group", "blank", "placeholder")


class ImportColumn(BaseModel):
    heading: str
    samples: list[str]
    field: Field | None
    is_undecided: bool


class ImportChoice(BaseModel):
    """An open question, or a saved answer that can be changed. `values` has each answer's form value."""

    option: Option
    subject: str
    answer: str | None
    values: dict[str, str]


class ImportStep(BaseModel):
    action: str | None
    name: str
    member_id: str | None
    changes: list[str]


class MassChangeWarning(BaseModel):
    lost_count: int
    lifted_count: int
    member_count: int


class ImportPreview(BaseModel):
    action_counts: dict[str, int]
    steps: list[ImportStep]
    unchanged_count: int
    unlisted_count: int  # Imported people who are not in the list, and keep their access.
    no_door_count: int  # `no_door_count` and `no_expiry_count` count new people only.
    no_expiry_count: int
    has_new_answers: bool
    mass_change: MassChangeWarning | None


class ImportDraft(BaseModel):
    """One page of an uploaded member list, parsed with the current options.

    `preview` is set if the list can be imported. `messages` are then warnings, and otherwise errors. `source`
    is the file name to display. `file_answers` are the answers that apply to the whole file, by option.
    """

    id: str
    source: str
    columns: list[ImportColumn]
    choices: list[ImportChoice]
    file_answers: dict[str, str]
    file_samples: dict[str, list[str]]  # For each open question about the whole file.
    sync: bool
    match_names: bool
    skip_invalid: bool
    preview: ImportPreview | None
    messages: list[str]
    message_count: int
    page: int
    has_more: bool


class PendingImport:
    """The result of planning `content`, the file `source`, with `options`. `plan` is None after an error."""

    def __init__(self, site: Site, source: str, content: bytes, options: ImportOptions) -> None:
        self.id, self.source, self.content, self.options = secrets.token_hex(8), source, content, options
        self.plan: ImportPlan | None = None
        self._columns: list[Column] = []
        self._questions: list[Question] = []
        self._erasure_watch = ErasureWatch(site)
        findings: list[Finding] = []
        try:
            plan = build_plan(site, source, content, options)
        except ChoiceError as error:
            self._questions, self._messages = [error.question], [f"{error.problem}: choose in step 1"]
        except MemberListError as error:
            findings, self._columns = error.findings, list(error.columns)
            self._messages = list(map(_format_finding, findings))
        except (InputError, SiteDataError) as error:
            self._messages = [str(error)]
        else:
            profile = replace(plan.new_profile, sync=options.sync, match_names=options.match_names)
            self.plan, self._columns = replace(plan, new_profile=profile), plan.columns
            findings = [*plan.skipped_findings, *plan.open_choices]
            self._messages = [f"left unchanged, {_format_finding(item)}" for item in plan.skipped_findings]
            self._messages += [*map(_format_finding, plan.open_choices), *plan.notes]
        self._questions += [finding.question for finding in findings if finding.question]

    def is_older_than_erasure(self, site: Site) -> bool:
        return self._erasure_watch.has_new_erasure(site)

    def list_columns(self) -> list[ImportColumn]:
        open_topics = {question.topic for question in self._questions}
        return [
            ImportColumn(
                heading=heading,
                samples=list(samples),
                field=field,
                is_undecided=Topic("column", heading) in open_topics,
            )
            for heading, field, samples in self._columns[:_MAX_CONTROLS]
            if heading
        ]

    def build_draft(self, site: Site, page: int) -> ImportDraft:
        given_answers = {topic.normalise(): answer for topic, answer in self.options.answers.items()}
        answers = (
            self.plan.new_profile.answers if self.plan else {**read_profile(site).answers, **given_answers}
        )
        open_topics = {question.topic.normalise(): question.topic for question in self._questions}
        topics = [*open_topics.values(), *(topic for topic in answers if topic not in open_topics)]
        answers = {topic: answer for topic, answer in answers.items() if topic not in open_topics}
        row_count = max(len(self._messages), len(self.plan.steps) if self.plan else 0)
        page = min(page, math.ceil(row_count / PAGE_SIZE) or 1)  # The URL may be that of a longer draft.
        rows = slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE)
        return ImportDraft(
            id=self.id,
            source=self.source,
            columns=self.list_columns(),
            choices=[
                _build_choice(site, topic, answers.get(topic))
                for topic in [topic for topic in topics if topic.option in _OPTIONS_WITH_SUBJECT][
                    :_MAX_CONTROLS
                ]
            ],
            file_answers={topic.option: answer for topic, answer in answers.items() if not topic.subject},
            file_samples={
                item.topic.option: [*item.samples] for item in self._questions if not item.topic.subject
            },
            sync=self.options.sync,
            match_names=self.options.match_names,
            skip_invalid=self.options.skip_invalid,
            preview=_build_preview(site, self.plan, rows) if self.plan else None,
            messages=self._messages[rows],
            message_count=len(self._messages),
            page=page,
            has_more=row_count > rows.stop,
        )


def _format_finding(finding: Finding) -> str:
    return f"{finding.summary}: choose in step 1" if finding.question else finding.summary


def _build_choice(site: Site, topic: Topic, answer: str | None) -> ImportChoice:
    if answer and topic.option == "group":  # It may have been saved before a rename.
        names = get_rule_names(site, "group")
        answer = names.get_name(names.find_key(answer) or answer)
    choices = [*list_choices(site, topic.option), *([] if answer is None else [answer])]
    values = {choice: json.dumps([*topic, choice], ensure_ascii=False) for choice in choices}
    return ImportChoice(option=topic.option, subject=topic.subject, answer=answer, values=values)


def _build_preview(site: Site, plan: ImportPlan, rows: slice) -> ImportPreview:
    counts, zone = Counter(step.action for step in plan.steps), site.zone
    group_names = get_rule_names(site, "group")
    new_accesses = [step.access for step in plan.steps if not step.person_id]
    return ImportPreview(
        action_counts={action: counts[action] for action in ("add", "change", "suspend", "resume")},
        steps=[
            ImportStep(
                action=step.action,
                name=step.name,
                member_id=step.member_id,
                changes=step.describe_changes(zone, group_names),
            )
            for step in sorted(plan.steps, key=lambda step: _ACTION_ORDER.index(step.action))[rows]
        ],
        unchanged_count=plan.unchanged_count,
        unlisted_count=plan.unlisted_count,
        no_door_count=sum(not access.has_door for access in new_accesses),
        no_expiry_count=sum(not access.expires for access in new_accesses),
        has_new_answers=plan.new_profile != plan.old_profile,
        mass_change=MassChangeWarning(**plan.mass_change._asdict()) if plan.mass_change else None,
    )
