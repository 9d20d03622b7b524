"""The import profile: the saved answers that give each part of a member list exactly one reading."""

import codecs
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from edge.domain.datetime_parser import DateOrder
from edge.domain.names import to_name_key
from edge.errors import InputError
from hw.osdp.cards import CARD_FORMATS

Field = Literal[
    "id", "name", "first-name", "middle-name", "last-name", "groups", "starts", "expires",
    "card", "facility", "method", "active", "suspended",
]  # fmt: skip
FIELDS: tuple[Field, ...] = get_args(Field)
# Each kind of answer is stored under the name of the command-line option that gives it.
Option = Literal[
    "column", "status", "group", "blank", "placeholder", "dates", "card-base", "card-format", "encoding"
]
EVERYWHERE = "everywhere"
TRUE_WORDS = frozenset({"yes", "y", "true", "1", "x", "ja", "wahr", "oui", "vrai", "si", "sí"})
FALSE_WORDS = frozenset({"no", "n", "false", "0", "nein", "falsch", "non", "faux"})

# The valid answers. Any text is a valid answer to "group", and any codec name to "encoding".
CHOICES: dict[Option, tuple[str, ...]] = {
    "column": (*FIELDS, ""),
    "status": ("inactive", "active"),
    "blank": ("keep", "inactive", "no-limit"),
    "placeholder": ("inactive", "no-limit"),
    "dates": get_args(DateOrder),
    "card-base": ("10", "16"),
    "card-format": tuple(CARD_FORMATS),
}


class Topic(NamedTuple):
    """What an answer applies to. `subject` is a heading or a cell's text, or "" for the whole file."""

    option: Option
    subject: str = ""

    def normalise(self) -> "Topic":
        return Topic(self.option, to_name_key(self.subject))

    def format_option(self, answer: str) -> str:
        """Return the command-line option that gives `answer`, quoted for a shell."""
        return f"--{self.option} {shlex.quote(f'{self.subject}={answer}' if self.subject else answer)}"


Answers = Mapping[Topic, str]


class Question(NamedTuple):
    """A choice that the profile lacks. `samples` are values to show to whoever answers, never in an error."""

    topic: Topic
    problem: str
    samples: tuple[str, ...] = ()

    @property
    def remedy(self) -> str:
        """The options that answer the question. The most restrictive answer comes first."""
        format_option = self.topic.format_option
        match self.topic.option:
            case "column":
                return (
                    f"say what it holds with {format_option('FIELD')}, where FIELD is active, expires or "
                    "another field in --help. An empty FIELD is only for a column that cannot affect access"
                )
            case "group":
                return f"say which of this site's groups it means with {format_option('GROUP')}"
            case "encoding":
                return f'save it as "CSV UTF-8", or give its encoding, as in {format_option("windows-1252")}'
            case option:
                return f"choose with {' or '.join(map(format_option, CHOICES[option]))}"


class ChoiceError(InputError):
    """A part of the member list has no single reading until `question` is answered."""

    def __init__(self, question: Question) -> None:
        super().__init__(question.problem, question.remedy)
        self.question = question


@dataclass(frozen=True)
class ImportProfile:
    """A site's answers, and what its previous import used. The subjects and headings are normalised.

    `required_columns` are the columns that access depended on, so that a list without one of them is noticed.
    `has_final_newline` is true if any imported CSV file ended with a line break. `sync` and `match_names` are
    only the initial values of the console's check boxes.
    """

    answers: Answers = field(default_factory=dict)
    required_columns: Mapping[str, Field] = field(default_factory=dict)
    has_final_newline: bool = False
    sync: bool = True
    match_names: bool = False

    def get_answer(self, option: Option, subject: str = "") -> str | None:
        return self.answers.get(Topic(option, subject).normalise())

    def list_subjects(self, option: Option) -> list[str]:
        return [topic.subject for topic in self.answers if topic.option == option]


def clean_answers(answers: Answers) -> dict[Topic, str]:
    """Return `answers` with normalised topics. Raise `InputError` if an answer is invalid."""
    return {topic.normalise(): _clean_answer(topic, answer.strip()) for topic, answer in answers.items()}


def _clean_answer(topic: Topic, answer: str) -> str:
    if topic.option == "status" and to_name_key(topic.subject) in (TRUE_WORDS | FALSE_WORDS) - {"x"}:
        raise InputError(
            f"the meaning of {topic.subject!r} depends on its column: map that to active or to suspended"
        )
    if topic.option == "encoding":
        try:
            b"\0\0\0\0".decode(answer)  # Unlike `codecs.lookup`, this rejects a codec such as base64.
        except (LookupError, ValueError):
            raise InputError(f"there is no encoding called {answer}: try UTF-8 or windows-1252") from None
        return codecs.lookup(answer).name
    if (choices := CHOICES.get(topic.option)) is None:
        return answer
    if answer.lower() not in choices:
        choices_text = ", ".join(choice or "nothing" for choice in choices)
        raise InputError(f"{topic.format_option(answer)} is invalid: the choices are {choices_text}")
    return answer.lower()
