import numpy as np
import pytest

from edge.errors import HandgateError
from edge.operations.enrolment import EnrolmentBatch, EnrolmentTarget, enrol_captures
from edge.site import Site
from models.probe import build_probe
from tests.support.fault_injection import hold_write_lock
from tests.support.hands import get_capture, write_image_list, write_images
from tests.support.site_cli import SiteCli
from tests.support.spoofs import simulate_grey_print
from tests.support.storage import run_cli

ROWS_A = [("Hand A", 0, 0), ("hand a", 0, 1)]
ROWS_B = [("Hand B", 1, 0), ("Hand B", 1, 1)]


def run_enroll(site_path, rows, *options, code=0):
    csv_path = write_image_list(site_path.parent, *rows)
    return run_cli(site_path, "enroll", "--csv", csv_path, "--consent", "Form", *options, code=code)


def get_hand_counts(site_path):
    return {row["name"]: row["hands"] for row in run_cli(site_path, "people", "list", "--json").rows}


def identify_hands(site_path, *hands):
    csv_path = write_image_list(site_path.parent, *[("", *hand) for hand in hands])
    return [row["match"] for row in run_cli(site_path, "verify", "--csv", csv_path, "--json").rows]


def test_csv_enrols_both_hands_and_records_consent(site_path):
    run_enroll(site_path, [ROWS_A[0], *ROWS_B, ("Hand A", 0, 0, True), ROWS_A[1], ("Hand A", 0, 1, True)])
    assert get_hand_counts(site_path) == {"Hand A": 2, "Hand B": 1}
    matches = identify_hands(site_path, (0, 3), (0, 3, True), (1, 3), (7, 3))
    assert matches == ["Hand A", "Hand A", "Hand B", None]
    with Site(site_path) as site:
        person = site.roster.get_person_by_name("Hand A")
    assert (person.consent, {hand.label for hand in person.hands}) == ("Form", {"left", "right"})


def test_enroll_accepts_image_paths_as_options(site_path):
    white_paths = [site_path.parent / write_images(site_path.parent, 0, pose)[1] for pose in (0, 1)]
    arguments = ("--white", white_paths[0], "--white", white_paths[1])
    assert "check was not made" in run_cli(site_path, "enroll", "Hand A", "--consent", "Form", *arguments).out
    assert identify_hands(site_path, (0, 3)) == ["Hand A"]
    assert run_enroll(site_path, ROWS_B, "--json").rows[0]["two_light_check"] is True


def test_grey_print_is_rejected(site_path):
    rng = np.random.default_rng(0)
    captures = [simulate_grey_print(get_capture(0, pose), rng) for pose in (0, 1)]
    with Site(site_path) as site, pytest.raises(HandgateError, match="not_skin"):
        enrol_captures(site, "test", "Hand A", captures, "Form")
    assert get_hand_counts(site_path) == {}


@pytest.mark.parametrize(
    ("rows", "cause", "expected_counts"),
    [
        (
            [*ROWS_A, *ROWS_B, ("Hand B", 7, 3)],
            "line 6: it does not show the same hand",
            {"Hand A": 1, "Hand B": 1},
        ),
        ([*ROWS_A, ROWS_B[0]], "line 4: a hand needs 2 good placements", {"Hand A": 1}),
        ([*ROWS_A, ROWS_B[0], ROWS_B[0]], "a hand needs 2 good placements", {"Hand A": 1}),
        ([*ROWS_A, ("Hand B", 0, 2), ("Hand B", 0, 3)], "already enrolled as Hand A", {"Hand A": 1}),
        ([*ROWS_A, ("Hand A", 1, 0), ("Hand A", 1, 1)], "does not show the same hand", {}),
    ],
)
def test_invalid_row_aborts_enrolment_unless_skipped(site_path, rows, cause, expected_counts):
    result = run_enroll(site_path, rows, code=1)
    assert cause in result.err
    assert (result.err.count("\n"), get_hand_counts(site_path)) == (1, {})
    assert cause in run_enroll(site_path, rows, "--skip-refused").err
    assert get_hand_counts(site_path) == expected_counts


def test_unreadable_image_aborts_enrolment(site_path):
    csv_path = write_image_list(site_path.parent, *ROWS_A, *ROWS_B)
    (site_path.parent / write_images(site_path.parent, 1, 1)[0]).write_bytes(b"")
    assert "line 5" in run_cli(site_path, "enroll", "--csv", csv_path, "--consent", "Form", code=1).err
    assert get_hand_counts(site_path) == {}


def test_replacing_hand_requires_replace_option(site_path):
    run_enroll(site_path, [*ROWS_A, *ROWS_B])
    other_hand_rows = [("Hand A", 2, 0), ("Hand A", 2, 1)]
    assert "--replace" in run_enroll(site_path, ROWS_A, code=1).err
    assert "this is not it" in run_enroll(site_path, other_hand_rows, "--add-hand", code=1).err
    assert "as Hand B" in run_enroll(site_path, [("Hand A", 1, 2), ("Hand A", 1, 3)], "--replace", code=1).err
    run_enroll(site_path, other_hand_rows, "--replace")
    assert identify_hands(site_path, (0, 3), (2, 3)) == [None, "Hand A"]


@pytest.mark.parametrize(("hand_seed", "remaining_count"), [(0, 1), (2, 0)])
def test_replaced_hand_is_revoked_while_roster_is_locked(site_path, hand_seed, remaining_count):
    run_enroll(site_path, ROWS_A)
    with Site(site_path) as site:
        enrolment = EnrolmentBatch(site, "test", "Form", "replace")
        enrolment.add_placements(
            enrolment.target_resolver.resolve_name("Hand A"),
            {pose: build_probe(get_capture(hand_seed, pose)) for pose in (2, 3)},
        )
        with hold_write_lock(site.paths.roster), site.roster.db.busy_timeout(0.01):
            with pytest.raises(
                HandgateError, match="locked" if remaining_count else "old hand no longer works"
            ):
                enrolment.commit()
            with site.roster.effective_snapshot():
                assert len(site.roster.get_person_by_name("Hand A").hands) == remaining_count
        enrolment.commit()
    assert get_hand_counts(site_path) == {"Hand A": 1}


def test_failed_duress_hand_replacement_suggests_duress_command(site_path):
    run_enroll(site_path, ROWS_A)
    with Site(site_path) as site:
        with site.roster.change("test") as change:
            change.set_duress(site.roster.get_person_by_name("Hand A").hands[0].id, True)
        enrolment = EnrolmentBatch(site, "test", "Form", "replace")
        enrolment.add_placements(
            enrolment.target_resolver.resolve_name("Hand A"),
            {pose: build_probe(get_capture(2, pose)) for pose in (2, 3)},
        )
        write_lock = hold_write_lock(site.paths.roster)
        with (
            write_lock,
            site.roster.db.busy_timeout(0.01),
            pytest.raises(HandgateError, match="handgate duress"),
        ):
            enrolment.commit()


def test_concurrent_enrolment_of_same_hand_is_rejected(site_path):
    with Site(site_path) as site, Site(site_path) as other_site:
        uncommitted_batch = EnrolmentBatch(site, "test", "Form")
        uncommitted_batch.add_placements(
            EnrolmentTarget("Hand A"), {pose: build_probe(get_capture(0, pose)) for pose in (0, 1)}
        )
        enrol_captures(other_site, "test", "Hand B", [get_capture(0, 2), get_capture(0, 3)], "Form")
        with pytest.raises(HandgateError, match="just been enrolled as Hand B"):
            uncommitted_batch.commit()
    assert get_hand_counts(site_path) == {"Hand B": 1}


def build_image_arguments(directory, person, left=False):
    pairs = (write_images(directory, person, pose, left) for pose in (0, 1))
    return [
        argument
        for pair in pairs
        for argument in ("--blue", directory / pair[0], "--white", directory / pair[1])
    ]


def test_matching_name_alone_does_not_add_hand(tmp_path):
    cli = SiteCli(tmp_path)
    cli("enroll", "Sam Lee", "--consent", "first", *build_image_arguments(tmp_path, 0))
    left_hand_arguments = build_image_arguments(tmp_path, 1, left=True)
    same_name_command = ("enroll", "sam lee", "--consent", "second", *left_hand_arguments)
    assert "add --new" in cli(*same_name_command, code=1).err
    assert "no left hand to replace" in cli(*same_name_command, "--replace", code=1).err
    cli.run_with_tty(*same_name_command, stdin="2\n")
    first_id = cli.list_people()["Sam Lee"]["id"]
    other_hand_options = ("--consent", "third", *build_image_arguments(tmp_path, 0, left=True))
    assert "could be 2 people" in cli("enroll", "Sam Lee", *other_hand_options, "--add-hand", code=1).err
    cli("enroll", first_id, *other_hand_options)
    hands = cli("people", "show", first_id, "--json").rows[0]["hands"]
    assert [hand["consent"] for hand in hands] == ["first", "third"]
    assert cli.list_people()["sam lee"]["hands"] == 1


def test_member_enrols_by_name_and_new_person_gets_no_door_warning(tmp_path):
    cli = SiteCli(tmp_path, "members")
    cli("people", "add", "Zoë Müller", "--id", "007", "--group", "members")
    hand_options = ("--consent", "Form", *build_image_arguments(tmp_path, 0))
    for mistyped_name in ("Muller, Zoe", "7"):
        assert "add --new" in cli("enroll", mistyped_name, *hand_options, code=1).err
    assert "Zoë Müller (007)" in cli("enroll", "zoë müller", *hand_options).out
    result = cli("enroll", "Other", "--consent", "Form", *build_image_arguments(tmp_path, 1))
    assert "no door opens" in result.err
    assert (cli.get_decision_reason("007"), cli.get_decision_reason("Other")) == ("allowed", "no_door")


def test_csv_matches_by_member_id_and_rejects_access_columns(tmp_path):
    cli, csv_path = SiteCli(tmp_path), tmp_path / "hands.csv"
    cli("people", "add", "Sam Lee", "--id", "0")

    def enrol_csv(extra_headings="", extra_cells="", **options):
        rows = [
            f"{member_id},Sam Lee,{','.join(write_images(tmp_path, member_id, pose))}"
            for member_id in (0, 1)
            for pose in (0, 1)
        ]
        csv_path.write_text(
            "\n".join([f"Member ID,name,blue,white{extra_headings}", *(row + extra_cells for row in rows)])
        )
        return cli("enroll", "--csv", csv_path, "--consent", "Form", **options)

    result = enrol_csv(",Expires,Group,Card", ",2030-01-01,a,1:1", code=1)
    assert "cannot apply Expires, Group, Card" in result.err
    enrol_csv(",Notes", ",none")
    assert {id: row["hands"] for id, row in cli.list_people().items()} == {"0": 1, "1": 1}
