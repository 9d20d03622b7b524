"""Reporting the problems of a member list. All the rows that wait for one answer share one message."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from edge.errors import InputError
from edge.formats.import_profile import ChoiceError, Question
from edge.formats.member_columns import Column
from edge.formats.member_list import Problem


class Finding(NamedTuple):
    """A problem on the line `line_number` and on `other_row_count` more. `question` would resolve it."""

    line_number: int
    other_row_count: int
    text: str
    question: Question | None

    @property
    def summary(self) -> str:
        suffix = f" and {self.other_row_count:,} more" if self.other_row_count else ""
        return f"line {self.line_number}{suffix}: {self.text}"

    def __str__(self) -> str:
        return f"{self.summary}: {self.question.remedy}" if self.question else self.summary


def summarise_problems(problems: Iterable[Problem]) -> list[Finding]:
    """Return a `Finding` for each question in `problems`, and then one for each other problem, by line."""
    findings: dict[object, Finding] = {}
    for line_number, error in sorted(problems, key=lambda problem: problem.line_number):
        question = error.question if isinstance(error, ChoiceError) else None
        key = question.topic.normalise() if question else (line_number, str(error))
        if key not in findings:
            findings[key] = Finding(line_number, 0, question.problem if question else str(error), question)
        elif question:
            findings[key] = findings[key]._replace(other_row_count=findings[key].other_row_count + 1)
    return sorted(findings.values(), key=lambda finding: not finding.question)


class MemberListError(InputError):
    """The list `source` cannot be imported because of `problems`. `columns` is its mapping so far."""

    def __init__(self, source: str, problems: Iterable[Problem], columns: Sequence[Column] = ()) -> None:
        self.findings, self.columns = summarise_problems(problems), columns
        suffix = f" (and {len(self.findings) - 1:,} more)" if self.findings[1:] else ""
        super().__init__(f"nothing was imported: {source} {self.findings[0]}{suffix}")
