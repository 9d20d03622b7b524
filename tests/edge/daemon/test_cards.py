"""Card reads at a running daemon: the reader's notation, separate devices and removed cards."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from edge.daemon.admission.card_identifier import CardIdentifier
from edge.daemon.runtime.event_queue import EventQueue
from edge.daemon.runtime.health import HealthMonitor
from edge.domain.cards import parse_card
from edge.domain.people import LOST, UNLISTED
from edge.domain.settings.box import BoxSettings
from edge.site import Site
from tests.support.daemon import run_daemon
from tests.support.polling import wait_until
from tests.support.site_cli import SiteCli

# The decimal digits of A's card are the hexadecimal digits of B's.
CARD_A, CARD_B, PIN_A = "0000123456", "0001193046", "73920418"


@pytest.fixture
def cli(tmp_path):
    return SiteCli(tmp_path, settings={"door.method": "any", "door.unlock_seconds": 0.05})


@pytest.fixture
def site(cli):
    with Site(cli.path) as site:
        with site.roster.change("test") as change:
            change.add_card(change.add_person("A", person_id="a"), parse_card(CARD_A))
            change.add_card(change.add_person("B", person_id="b"), parse_card(CARD_B))
            change.set_code("a", PIN_A)
        yield site


def get_decision(harness, text, send=None):
    event, _ = harness.wait_for_decision(lambda: (send or harness.sim.type_code)(text))
    return event.type, event.reason, event.person


@pytest.mark.parametrize("reason", [LOST, UNLISTED])
def test_removed_card_is_denied_under_its_former_holder_until_erasure(site, reason):
    with run_daemon(site) as harness:
        assert get_decision(harness, CARD_A) == ("granted", "code", "a")
        with site.roster.change("test") as change:
            change.remove_card(site.roster.get_person("a").cards[0].id, reason)
        assert get_decision(harness, CARD_A) == ("denied", "credential_removed", "a")
        with site.roster.change("test") as change:
            change.erase_person("a")
        assert get_decision(harness, CARD_A) == ("denied", "unknown_code", None)


def test_giving_removed_card_to_another_person_warns(cli, site):
    cli("card", "remove", "A")
    assert "removed from" not in cli("card", "add", "A", stdin=CARD_A).err
    cli("card", "remove", "A")
    assert "removed from A" in cli("card", "add", "B", stdin=CARD_A).err
    assert cli.find_credential_owner(CARD_A) == ("B", "card")


def learn_reader(cli, harness, card_number, read):
    with ThreadPoolExecutor() as executor:
        learning = executor.submit(cli, "card", "learn", stdin=card_number)
        wait_until(lambda: learning.done() or harness.components.code_authenticator._card_queue)
        harness.sim.type_code(read)
        return learning.result()


def test_hexadecimal_reader_is_reported_until_it_is_learnt(cli, site):
    with run_daemon(site) as harness:
        assert get_decision(harness, "00123456") == ("denied", "unknown_code", None)
        wait_until(lambda: "card learn" in harness.get_status()["faults"].get("card_notation", ""))
        result = learn_reader(cli, harness, CARD_A, "0001E240")
        assert "8 hexadecimal digits" in result.out and "box.reader.length" in result.err
        assert harness.sim.release_count == 0
    with run_daemon(site) as harness:
        assert get_decision(harness, "00123456") == ("granted", "code", "b")
        assert get_decision(harness, "0001E240") == ("granted", "code", "a")
        assert harness.get_status()["healthy"]
        assert get_decision(harness, CARD_A) == ("denied", "unknown_code", None)


@pytest.mark.parametrize(
    ("printed_number", "read"),
    [("0000789888", "2148338688"), ("12:3456", "01203456"), ("12:3456", "1203456")],
)
def test_learning_keeps_cards_that_were_added_by_scanning(cli, site, printed_number, read):
    """The reader reverses the bytes, or types a facility code and a number."""
    site.change_settings({"box.reader.base": 10, "box.reader.length": 13})
    cli("card", "set", "A", stdin=read)
    with run_daemon(site) as harness:
        assert "card list" in cli("card", "learn", "--seconds", "1", stdin=printed_number, code=1).err
        learn_reader(cli, harness, cli("card", "list", "A", "--json").rows[0]["printed"], read)
    with run_daemon(site) as harness:
        assert get_decision(harness, read) == ("granted", "code", "a")


def test_card_add_refuses_number_that_the_reader_would_decode_differently(cli, site):
    site.change_settings({"box.reader.base": 16, "box.reader.length": 8})
    assert "--as-read" in cli("card", "add", "A", stdin="00654321", code=1).err
    cli("card", "add", "A", stdin="#00654321")
    cli("card", "add", "B", "--as-read", stdin="00654321")
    assert [site.roster.find_card_by_value(value).person.id for value in (654321, 0x654321)] == ["a", "b"]


@pytest.mark.parametrize("setting", [("device", "/dev/input/reader"), ("in_keypad", False)])
def test_separate_keypad_reads_no_card_and_reader_no_pin(site, setting):
    site.change_settings({f"box.reader.{setting[0]}": setting[1]})
    with run_daemon(site) as harness:
        assert [get_decision(harness, text)[0] for text in (CARD_A, PIN_A)] == ["denied", "granted"]
        reads = [get_decision(harness, text, harness.sim.show_card)[0] for text in (CARD_A, PIN_A)]
        assert reads == ["granted", "denied"]


@pytest.mark.parametrize("base", [None, 10, 16])
def test_wrong_pins_on_a_shared_device_do_not_throttle_cards(site, base):
    site.change_settings({"box.reader.base": base})
    with run_daemon(site) as harness:
        type_slowly = partial(harness.sim.type_code, key_interval_seconds=0.3)
        for pin in ("590173", "59017348", "0000590173", "0000590174", "5901734820"):
            assert get_decision(harness, pin, type_slowly) == ("denied", "unknown_code", None)
        assert get_decision(harness, PIN_A, type_slowly) == ("denied", "throttled", None)
        assert get_decision(harness, "00123456" if base == 16 else CARD_B) == ("granted", "code", "b")


def test_real_reader_with_unknown_notation_is_a_fault_and_refuses_an_ambiguous_read(site):
    health = HealthMonitor(EventQueue())
    identifier = CardIdentifier(BoxSettings(keypad="/dev/input/keypad"), health)
    identifier.report_fault(site)
    assert "card learn" in health.faults["card_notation"]
    assert [identifier.decode_read(site, read) for read in (CARD_A, CARD_B)] == [None, int(CARD_B)]
