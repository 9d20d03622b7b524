"""No unattended import of a mutated copy of a member list gives anyone more access than the list did."""

import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import product

import pytest

from edge.domain.policy import FACTORS, evaluate_access
from edge.errors import InputError
from edge.formats.import_profile import Topic
from edge.operations.access import get_access
from edge.operations.member_import import ImportOptions, apply_plan, build_plan
from edge.operations.member_import.apply import apply_steps
from edge.site import Site
from edge.store.roster.rules import read_rules
from tests.support.site_cli import SiteCli

NOW = datetime.now(UTC)
HEADINGS = [
    "ID",
    "First name",
    "Surname",
    "Group",
    "Status",
    "Banned",
    "Start date",
    "Expiry",
    "Date left",
    "Method",
    "Card",
    "Notes",
]
OTHER_HEADINGS = [
    "",
    "Notes",
    "E-mail",
    "State",
    "Standing",
    "Runs to",
    "Valid from",
    "Valid until",
    "Active",
    "Fob",
]
ANSWERS = {
    Topic("column", "Date left"): "expires",
    Topic("status", "Unpaid"): "inactive",
    Topic("dates"): "day-first",
}
GROUP_DOORS = {"gym": "front", "gym-back": "back"}
MUTATION_COUNT = 120


class RollbackError(Exception):
    pass


def generate_rows(rng):
    def format_day(offset_days):
        return "" if offset_days is None else f"{NOW + timedelta(offset_days):%d/%m/%Y}"

    rows = []
    for index in range(12):
        identity = [str(100 + index), rng.choice(["Ann", "Sam"]), f"Number {index}"]
        method = rng.choice(["", "", "hand", "code+hand"])
        start, end = rng.choice([(None, None), (-400, -40), (-400, 40), (20, 400), (None, 400)])
        status = rng.choice(["Active", "Active", "Active", "Cancelled", "Unpaid"])
        limits = [
            rng.choice(["no", "no", "", "yes"]),
            *map(format_day, (start, end, rng.choice([None, None, 30]))),
        ]
        rows.append(
            [*identity, rng.choice([*GROUP_DOORS]), status, *limits, method, f"{7654000 + index:010}", "x"]
        )
        if rng.random() < 0.3:
            old_cells = [rng.choice(["Active", "Expired"]), "no", format_day(-900), format_day(-500), ""]
            rows.append([*identity, "everywhere", *old_cells, method, f"{8654000 + index:010}", ""])
    return rows


def format_csv(table):
    return "".join(",".join(row) + "\n" for row in table).encode()


def mutate_table(table, rng):
    """Return the CSV of `table` after up to three renamings, blankings, truncations and reorderings."""
    table, is_file_cut = [list(row) for row in table], False
    for _ in range(rng.randint(1, 3)):
        column, row = rng.randrange(len(table[0])), rng.choice(table[1:])
        match rng.randrange(9):
            case 0:
                table[0][column] = rng.choice(OTHER_HEADINGS)
            case 1 if column < len(row) and table[0][column] in ("Group", "Status", "Banned", "Method"):
                row[column] = rng.choice(["Gold", "past_due", "Pending"])
            case 1 | 2:
                row[column : column + 1] = [""]
            case 3:
                for data_row in table[1:]:
                    data_row[column : column + 1] = [""]
            case 4:
                table = [cells[:column] + cells[column + 1 :] for cells in table]
            case 5 if len(row) > 1:
                del row[rng.randrange(1, len(row)) :]
                row[-1] = row[-1][: rng.randint(0, len(row[-1]))]
            case 6:
                is_file_cut = True
            case 7:
                table[1:] = rng.sample(table[1:], len(table) - 1)
            case 8 if len({len(cells) for cells in table}) == 1:
                order = rng.sample(range(len(table[0])), len(table[0]))
                table = [[cells[index] for index in order] for cells in table]
    content = format_csv(table)
    return (
        content[: -rng.choice([rng.randint(1, 15), rng.randrange(1, len(content))])]
        if is_file_cut
        else content
    )


def list_admissions(site):
    """Return (person id or card, door, instant, factor) for each sampled way in."""
    rules, admissions = read_rules(site.roster), set()
    doors = [site.config.door.model_copy(update={"name": name}) for name in GROUP_DOORS.values()]
    instants = [NOW + timedelta(days) for days in (0, 25, 35, 45, 500)]
    for person in site.roster.list_people():
        access, cards = get_access(person), [card.number for card in person.cards]
        for door, instant, factor in product(doors, instants, FACTORS) if not person.suspended else ():
            if evaluate_access(access, False, {factor}, rules, door, instant).is_allowed:
                admissions.update((holder, door.name, instant, factor) for holder in (person.id, *cards))
    return admissions


@pytest.mark.parametrize("seed", range(3))
def test_mutated_list_gives_nobody_more_access(tmp_path, seed):
    rng, cli = random.Random(seed), SiteCli(tmp_path, settings={"door.method": "any"})
    order = rng.sample(range(len(HEADINGS)), len(HEADINGS))
    table = [[cells[index] for index in order] for cells in (HEADINGS, *generate_rows(rng))]
    changed_count = 0
    with Site(cli.path) as site:
        with site.roster.change("test") as change:
            for group, door in GROUP_DOORS.items():
                change.set_rule("group", group, {"doors": [door]})
        apply_plan(site, "test", build_plan(site, "list", format_csv(table), ImportOptions(answers=ANSWERS)))
        old_admissions, old_ids = list_admissions(site), set(site.roster.list_person_ids())
        for _ in range(MUTATION_COUNT):
            content = mutate_table(table, rng)
            options = ImportOptions(sync=rng.random() < 0.5, skip_invalid=rng.random() < 0.7)
            try:
                plan = build_plan(site, "list", content, options)
            except InputError:
                continue
            # The guard is left out, because the property must hold for one or two people too.
            with suppress(RollbackError), site.roster.change("test") as change:
                apply_steps(change, plan.steps)
                new_ids = set(site.roster.list_person_ids()) - old_ids  # They have no hand or PIN.
                gains = {item for item in list_admissions(site) - old_admissions if item[0] not in new_ids}
                assert not gains, f"{options}\n{content.decode()}"
                raise RollbackError
            changed_count += bool(plan.steps)
    assert old_admissions and changed_count > MUTATION_COUNT / 10
