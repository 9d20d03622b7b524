"""Storage of the import profile. It is a local rule, so it is logged, backed up and restored like one."""

from collections.abc import Collection
from dataclasses import replace

from edge.domain.names import to_name_key
from edge.errors import NotFoundError
from edge.formats.import_profile import (
    CHOICES,
    EVERYWHERE,
    Answers,
    ImportProfile,
    Option,
    Topic,
    clean_answers,
)
from edge.operations.member_import.source import COMMON_ENCODINGS
from edge.site import Site
from edge.store.roster.reader import RULES_ONLY
from edge.store.roster.replication_state import require_not_follower
from edge.store.roster.rules import GROUP, read_rule_names
from edge.store.roster.transaction import RosterTransaction

_PROFILE_RULE = ("import", "profile")


def read_profile(site: Site) -> ImportProfile:
    with site.roster.effective_snapshot(RULES_ONLY):
        document = site.roster.find_rule(*_PROFILE_RULE) or {}
    document["answers"] = {Topic(*topic): answer for *topic, answer in document.get("answers", ())}
    document["required_columns"] = dict(document.get("required_columns", ()))
    return ImportProfile(**document)


def list_choices(site: Site, option: Option) -> list[str]:
    """Return the answers to offer for `option`. "" is no group, or a column that is not used."""
    if option == "group":
        return ["", *read_rule_names(site.roster, GROUP).get_current_names().values(), EVERYWHERE]
    return list(COMMON_ENCODINGS if option == "encoding" else CHOICES[option])


def write_profile(change: RosterTransaction, profile: ImportProfile) -> None:
    answers = sorted([*topic, answer] for topic, answer in profile.answers.items())
    required_columns = sorted(profile.required_columns.items())
    change.set_rule(
        *_PROFILE_RULE, vars(profile) | {"answers": answers, "required_columns": required_columns}
    )


def update_profile(
    site: Site, actor: str, answers: Answers, forgotten_names: Collection[str], reset: bool
) -> None:
    """Remove every answer if `reset` is true, then those for `forgotten_names`, and then add `answers`.

    A name is a heading, a status word, a group name, a placeholder, or an option such as "dates". Forgetting
    a heading also lets later lists omit that column. Raise `NotFoundError` for a name that is not saved.
    """
    require_not_follower(site.roster)
    keys = {to_name_key(name): name for name in forgotten_names}
    with site.roster.change(actor) as change:
        saved_profile = read_profile(site)
        profile = ImportProfile() if reset else saved_profile
        saved_keys = {
            *profile.required_columns,
            *(topic.subject or topic.option for topic in profile.answers),
        }
        for key in keys.keys() - saved_keys:
            raise NotFoundError(f"the import profile has nothing for {keys[key]!r}")
        kept_answers = {
            topic: answer
            for topic, answer in profile.answers.items()
            if (topic.subject or topic.option) not in keys
        }
        required_columns = {
            heading: field for heading, field in profile.required_columns.items() if heading not in keys
        }
        profile = replace(
            profile, answers=kept_answers | clean_answers(answers), required_columns=required_columns
        )
        if profile != saved_profile:
            write_profile(change, profile)
