"""The `people import-profile` command, and the options and prompts that answer an import's questions."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from edge.cli.cards import CardFormatOption
from edge.cli.common import get_actor, open_site
from edge.cli.output import JsonOption, print_notice, print_rows
from edge.cli.person_selection import prompt_choice

if TYPE_CHECKING:
    from edge.formats.import_profile import Option, Question, Topic
    from edge.site import Site

ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        help='Map a column to a field: "Paid to=expires". The fields are id, name, first-name, middle-name, '
        "last-name, groups, starts, expires, card, facility, method, active and suspended. "
        '"Locker=" ignores a column.'
    ),
]
StatusOption = Annotated[
    list[str] | None, typer.Option(help='Map a status word to inactive or active: "Unpaid=inactive".')
]
GroupOption = Annotated[
    list[str] | None,
    typer.Option(help='Map a name in the list to groups: "Gold=members;sauna". "Newsletter=" gives no door.'),
]
BlankOption = Annotated[
    list[str] | None,
    typer.Option(help='What a blank means in a column: "Expiry=keep", or inactive, or no-limit.'),
]
PlaceholderOption = Annotated[
    list[str] | None,
    typer.Option(help='What a stand-in for an end date means: "1970-01-01=inactive", or no-limit.'),
]
DatesOption = Annotated[
    Literal["day-first", "month-first"] | None, typer.Option(help="How to read 01/02/2030.")
]
CardBaseOption = Annotated[
    Literal["10", "16"] | None, typer.Option(help="Whether the card numbers are decimal or hexadecimal.")
]
EncodingOption = Annotated[
    str | None, typer.Option(help="A CSV file's encoding if it is not UTF-8, such as windows-1252.")
]

_CHOICE_LABELS = {
    "": "none: it cannot affect access",
    "keep": "each person keeps the limit that they have",
    "inactive": "inactive: no access",
    "no-limit": "no limit",
    "day-first": "01/02/2030 is 1 February",
    "month-first": "01/02/2030 is January 2",
    "10": "decimal",
    "16": "hexadecimal",
}


def parse_answer_options(
    assignments: "dict[Option, list[str] | None]", values: "dict[Option, str | None]"
) -> "dict[Topic, str]":
    """Return the answers in `assignments`, which are SUBJECT=ANSWER texts, and in `values`, by option."""
    from edge.errors import InputError
    from edge.formats.import_profile import Topic, clean_answers

    answers = {Topic(option): value for option, value in values.items() if value}
    for option, texts in assignments.items():
        for subject, _, answer in (text.rpartition("=") for text in texts or ()):
            if not subject.strip():
                raise typer.BadParameter(f"give --{option} as TEXT=MEANING, as --help shows")
            answers[Topic(option, subject)] = answer
    try:
        clean_answers(answers)
    except InputError as error:
        raise typer.BadParameter(str(error)) from None
    return answers


def prompt_answer(site: "Site", question: "Question") -> str:
    from edge.operations.member_import.profile import list_choices

    option, choices = question.topic.option, list_choices(site, question.topic.option)
    print_notice(f"{question.problem}.")
    if question.samples:
        print_notice(f"Samples: {' | '.join(question.samples)}")
    labels = [
        (choice or "no door") if option == "group" else _CHOICE_LABELS.get(choice, choice)
        for choice in choices
    ]
    return choices[prompt_choice("Which is right?", labels)]


def manage_import_profile(
    context: typer.Context,
    column: ColumnOption = None,
    status: StatusOption = None,
    group: GroupOption = None,
    blank: BlankOption = None,
    placeholder: PlaceholderOption = None,
    dates: DatesOption = None,
    card_base: CardBaseOption = None,
    card_format: CardFormatOption = None,
    encoding: EncodingOption = None,
    forget: Annotated[
        list[str] | None,
        typer.Option(
            help="Remove what is saved for a heading, a word, or an option such as dates. "
            "A list may then omit that column."
        ),
    ] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Remove everything that is saved.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show or change the saved answers with which `people import` reads a member list.

    Example: handgate people import-profile --status Unpaid=inactive
    """
    from edge.operations.member_import.profile import read_profile, update_profile

    answers = parse_answer_options(
        {"column": column, "status": status, "group": group, "blank": blank, "placeholder": placeholder},
        {"dates": dates, "card-base": card_base, "card-format": card_format, "encoding": encoding},
    )
    with open_site(context) as site:
        if answers or forget or reset:
            update_profile(site, get_actor(), answers, forget or (), reset)
        profile = read_profile(site)
    rows: list[tuple[str, str, str]] = [(*topic, answer) for topic, answer in sorted(profile.answers.items())]
    rows += [("required", heading, field) for heading, field in profile.required_columns.items()]
    print_rows(
        (dict(zip(("option", "subject", "answer"), row, strict=True)) for row in rows),
        as_json,
        "Nothing is saved yet.",
    )
