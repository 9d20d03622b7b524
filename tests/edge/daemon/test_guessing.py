"""The bound on guessing PINs, with a real roster and state file, and a fake clock."""

import itertools
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from edge.daemon.admission import guess_monitor
from edge.daemon.admission.card_identifier import CardIdentifier
from edge.daemon.admission.code_checker import CodeChecker, CodeInput
from edge.daemon.runtime.event_queue import EventQueue
from edge.daemon.runtime.health import HealthMonitor
from edge.domain.cards import parse_card
from edge.domain.fields import DOOR_RULE_KIND
from edge.domain.pin_limits import compute_daily_limits, compute_generated_length
from edge.domain.throttle import DAY_SECONDS
from edge.operations import pin_strength
from edge.site import Site
from edge.store.roster.pin_counter import PinCounter
from tests.support.credentials import add_pins
from tests.support.fault_injection import hold_write_lock, limit_file_size
from tests.support.site_cli import SiteCli
from tests.support.storage import execute_sql

LONG_PIN, CARD = "739204185926", "0000789888"


class FakeDoor:
    """The daemon's checks of a code, without its threads."""

    def __init__(self, site, monkeypatch):
        self.site, self.elapsed_seconds, self.is_clock_trusted = site, 0.0, True
        monkeypatch.setattr(guess_monitor, "time", SimpleNamespace(monotonic=self._get_uptime))
        site.clock = SimpleNamespace(
            now=lambda: datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=self.elapsed_seconds),
            is_trusted=lambda: self.is_clock_trusted,
        )
        self.reboot()

    def _get_uptime(self):
        return self.elapsed_seconds - self._boot_seconds

    def reboot(self):
        """Start again without a clean shutdown, as after a power cut."""
        self._boot_seconds, self.health = self.elapsed_seconds, HealthMonitor(EventQueue())
        self.monitor = guess_monitor.GuessMonitor(self.site, self.health, EventQueue())
        self._checker = CodeChecker(CardIdentifier(self.site.config.box, self.health), self.monitor)

    def is_checked(self, text):
        """Enter `text` at a reader's speed, and return whether the door would open if it were valid."""
        self.monitor.save_state_if_due(self.site)
        code = self._checker.identify_code(self.site, CodeInput(text, self._get_uptime(), True, True))
        return self._checker.apply_limits(self.site, code) is None


@pytest.fixture
def cli(tmp_path):
    return SiteCli(tmp_path, settings={"door.method": "any"})


@pytest.fixture
def site(cli):
    with Site(cli.path) as site:
        yield site


@pytest.mark.parametrize(
    ("counts", "has_stored_length", "door_count", "interval_seconds", "wait_seconds"),
    [
        ({6: 20}, True, 1, 61, 30),
        ({6: 20}, True, 1, 601, 30),  # Slow enough never to start a wait.
        ({6: 20}, True, 4, 61, 0),
        ({6: 30}, False, 1, 61, 0),
        ({6: 5, 7: 200}, True, 2, 61, 0),
        ({6: 3000}, True, 1, 601, 30),
    ],
)
def test_any_day_of_guessing_succeeds_at_most_once_in_1000(
    site, monkeypatch, counts, has_stored_length, door_count, interval_seconds, wait_seconds
):
    site.change_settings({"door.wait_seconds": wait_seconds})
    add_pins(site, counts, has_stored_length)
    with site.roster.change("test") as change:
        change.set_code(change.add_person("Insider"), LONG_PIN)
        for index in range(1, door_count):
            change.set_rule(DOOR_RULE_KIND, f"key{index}", {"name": f"door{index}"})
    door, lengths, checked_guesses = FakeDoor(site, monkeypatch), itertools.cycle(counts), []
    for index in range(int(1.5 * DAY_SECONDS / interval_seconds)):
        door.elapsed_seconds, length = index * interval_seconds, next(lengths)
        if index % 97 == 50:
            door.is_clock_trusted = index % 2 == 0
            door.reboot()
        if index % 10 == 0:
            door.is_checked(LONG_PIN)
        if door.is_checked(f"{index:0{length}}"):
            checked_guesses.append((door.elapsed_seconds, counts[length] / 10**length))
    worst_probability = door_count * max(
        sum(probability for time, probability in checked_guesses if start <= time < start + DAY_SECONDS)
        for start in [0, *dict(checked_guesses)]
    )
    assert worst_probability <= 1e-3 + 1e-12
    assert worst_probability > 5e-4 or counts == {6: 3000}  # The door is not needlessly strict.
    door.monitor.report_faults()
    assert "guessing" in door.health.faults
    door.elapsed_seconds += 300
    assert door.is_checked(LONG_PIN)


@pytest.mark.parametrize("is_clock_trusted", [True, False])
def test_downtime_counts_only_by_a_trusted_clock(site, monkeypatch, is_clock_trusted):
    add_pins(site, {6: 600})
    door = FakeDoor(site, monkeypatch)
    assert door.is_checked("000001")
    door.elapsed_seconds, door.is_clock_trusted = DAY_SECONDS, is_clock_trusted
    door.reboot()
    assert door.is_checked("000002") == is_clock_trusted


@pytest.mark.parametrize("content", ['{"pin_levels": {"6": 1e30}}', '{"pin_lev', "\0" * 50, ""])
def test_corrupt_state_file_uses_up_the_limit_and_blocks_no_card(site, monkeypatch, content):
    add_pins(site, {6: 1})
    with site.roster.change("test") as change:
        change.add_card(change.add_person("Holder"), parse_card(CARD))
    site.paths.guess_limits.write_text(content)
    door = FakeDoor(site, monkeypatch)
    assert [door.is_checked(text) for text in (CARD, "900000")] == [True, False]
    door.monitor.report_faults()
    assert "guesses.json" in door.health.faults["guessing"]
    door.elapsed_seconds = DAY_SECONDS / 500
    assert door.is_checked("900000")
    door.monitor.report_faults()
    assert "guessing" not in door.health.faults
    door.reboot()
    assert door.is_checked("900000")


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE codes SET hash = '86' || substr(hash, 3) WHERE rowid = 1",
        """UPDATE people SET access = '{"method": "cofe"}' WHERE rowid = 1""",
    ],
)
def test_one_corrupt_row_blocks_no_other_pin(site, monkeypatch, sql):
    add_pins(site, {6: 2})
    execute_sql(site.roster.db.path, sql)
    door = FakeDoor(site, monkeypatch)
    assert door.is_checked("900001")
    door.monitor.report_faults()
    assert door.monitor.limiter.daily_limits[6] <= 500


@pytest.mark.parametrize("saved_guess_count", [0, 1])
def test_restarts_on_a_full_disk_do_not_lift_the_limit(site, monkeypatch, saved_guess_count):
    add_pins(site, {6: 160})  # Six guesses a day, and three at once.
    door, checked_count = FakeDoor(site, monkeypatch), 0
    for index in range(10):
        with nullcontext() if index < saved_guess_count else limit_file_size(0):
            checked_count += door.is_checked(f"{index:06}")
        door.reboot()
    assert 1 <= checked_count <= 3


@pytest.mark.parametrize(
    ("first_guess", "expected_results"), [(5_901_734_820, [True, False]), (4_417_309, [False, True])]
)
def test_ten_digit_guesses_throttle_cards_only_if_they_could_match_one(
    site, monkeypatch, first_guess, expected_results
):
    add_pins(site, {10: 1})
    with site.roster.change("test") as change:
        change.add_card(change.add_person("Holder"), parse_card(CARD))
    door = FakeDoor(site, monkeypatch)
    for offset in range(5):
        assert door.is_checked(f"{first_guess + offset:010}")
    assert [door.is_checked(text) for text in (CARD, "9000000000")] == expected_results


def test_reused_pin_counter_equals_a_new_one_after_each_change(site):
    add_pins(site, {6: 4})
    counter, person_ids = PinCounter(), site.roster.list_person_ids()
    previous_counts = counter.count_pins(site.roster)
    for apply_change in (
        lambda change: change.set_code(person_ids[0], LONG_PIN),
        lambda change: change.set_code(person_ids[0], "5901734", duress=True),
        lambda change: change.set_access(person_ids[0], {"method": "code"}),
        lambda change: change.set_suspended(person_ids[1], True),
        lambda change: change.set_code(person_ids[2], None),
        lambda change: change.erase_person(person_ids[3]),
        lambda change: change.discard_shared_data("left_site"),
    ):
        with site.roster.change("test") as change:
            apply_change(change)
        counts = counter.count_pins(site.roster)
        assert counts == PinCounter().count_pins(site.roster) != previous_counts
        previous_counts = counts


def test_refused_pin_keeps_the_old_one_while_the_roster_is_locked(cli, site):
    add_pins(site, {8: 2})
    with hold_write_lock(site.roster.db.path):
        assert "already in use" in cli("code", "set", "8-0", stdin="90000001", code=1).err
    assert cli.find_credential_owner("90000000") == ("8-0", "code")


def test_two_factor_door_limits_pins_only_if_another_door_may_take_them_alone(site):
    site.change_settings({"door.method": "code+hand"})
    add_pins(site, {6: 100})
    assert pin_strength.compute_pin_strength(site).daily_limits == {}
    with site.roster.change("test") as change:
        change.set_rule(DOOR_RULE_KIND, "key", {"name": "back"})
    strength = pin_strength.compute_pin_strength(site)
    assert (strength.daily_limits, pin_strength.describe_weak_pins(strength)) == ({6: 0}, None)


@pytest.mark.parametrize(
    ("person_count", "door_count", "expected_length"), [(1, 1, 8), (3000, 1, 10), (100_000, 200, 14)]
)
def test_generated_length_grows_with_the_site(person_count, door_count, expected_length):
    length = compute_generated_length(person_count, door_count)
    assert (length, compute_daily_limits({length: person_count}, door_count)) == (
        expected_length,
        {length: 1000},
    )


def test_short_pin_is_refused_at_a_large_site_and_generated_pin_is_longer(cli, site):
    add_pins(site, {6: 110})
    assert "9 digits or more" in cli("code", "set", "New", "--new", stdin="590173", code=1).err
    assert not site.roster.find_people_by_name("New")
    cli("code", "set", "6-0", stdin="590173", code=1)
    assert cli.find_credential_owner("900000") == ("6-0", "code")
    pin = cli("code", "set", "6-0", "--generate").out.split()[-1]
    assert (len(pin), cli.find_credential_owner(pin)) == (9, ("6-0", "code"))


def test_code_check_measures_older_pins(cli, site, monkeypatch):
    monkeypatch.setattr(pin_strength, "MEASURABLE_LENGTHS", (6,))  # Seven digits take ten times as long.
    add_pins(site, {6: 60, 8: 40}, has_stored_length=False)
    strength = pin_strength.compute_pin_strength(site)
    assert "assumed to be short" in pin_strength.describe_weak_pins(strength)
    rows = cli("code", "check", "--json", code=1).rows
    assert {row["name"] for row in rows} == {f"6-{number}" for number in range(60)}
    assert pin_strength.compute_pin_strength(site).daily_limits[6] > strength.daily_limits[6]


def test_code_check_tells_a_duress_pin_from_an_ordinary_one(cli, site):
    add_pins(site, {6: 60})
    with site.roster.change("test") as change:
        for name, pin in (("Long", LONG_PIN), ("Short", "590173")):
            person_id = change.add_person(name)
            change.set_code(person_id, pin)
            change.set_code(person_id, pin[:5] + "8", duress=True)
    rows = [(row["name"], row["duress"]) for row in cli("code", "check", "--json", code=1).rows]
    assert rows[60:] == [("Long", True), ("Short", False), ("Short", True)]
