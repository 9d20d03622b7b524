"""The commands that can take access away at every door, and a site on which all of them succeed."""

import shlex

from tests.support.storage import enrol_people, run_cli

# Command lines, each with the type of an event that it logs. They succeed individually or in this order.
REVOKING_COMMANDS = {
    "people suspend 'Member A'": "person_suspended",
    "people remove-hand 'Member A' right": "hand_removed",
    "code set 'Member A' <73914682": "code_removed",
    "code remove 'Member A'": "code_removed",
    "card set 'Member A' <0007654329": "card_removed",
    "card remove 'Member A'": "card_removed",
    "access 'Member A' --no-groups": "access_changed",
    "access 'Member A' --expires tomorrow": "access_changed",
    "group set staff --schedule night": "rule_set",
    "group remove unused": "rule_removed",
    "schedule set night 'daily 02:00-02:30'": "rule_set",
    "schedule remove unused": "rule_removed",
    "holiday add Closure tomorrow": "rule_set",
    "holiday remove Festival": "rule_removed",
    "people import {directory}/members.csv --yes": "person_suspended",
    "people erase 'Member A' --yes": "person_erased",
}
_SETUP_COMMANDS = (
    "schedule set night 'daily 02:00-03:00'",
    "schedule set unused 'daily 04:00-05:00'",
    "group set staff",
    "group set unused",
    "holiday add Festival 2030-06-01 --yearly",
    "access 'Member A' --group staff",
    "code set 'Member A' <48151623",
    "card add 'Member A' <0007654321",
    "people add 'Member B' --id 2 --group staff",
)


def run_command_line(site_path, command, **options):
    """Run `command` with `run_cli`. The text after " <" is the standard input."""
    command, _, stdin = command.partition(" <")
    if "{directory}" in command:
        (site_path.parent / "members.csv").write_text("ID,Name,Suspended\n2,Member B,yes\n")
    arguments = [argument.format(directory=site_path.parent) for argument in shlex.split(command)]
    return run_cli(site_path, *arguments, stdin=stdin, **options)


def populate_site(site):
    """Add the people and rules that `REVOKING_COMMANDS` refer to, and return the id of Member A."""
    (person_id,) = enrol_people(site, "Member A")
    for command in _SETUP_COMMANDS:
        run_command_line(site.path, command)
    return person_id
