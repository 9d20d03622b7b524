"""The real daemon in OSDP reader mode, connected through a pty to libosdp's control panel."""

from contextlib import ExitStack
from unittest import mock

import osdp
import pytest
from osdp import commands, events

from edge.daemon.admission import panel as panel_service
from edge.domain.cards import parse_card
from edge.errors import HandgateError
from edge.site import Site
from edge.store.secrets import read_osdp_key
from edge.transport.control import client
from hw.osdp.reader import OsdpReader
from hw.signals import SteadyIndication
from tests.support.daemon import FAST_SETTINGS, enrol_drawn_hand, get_frames, run_daemon
from tests.support.osdp_panel import KEY, OSDP_ADDRESS, PtyChannel, run_control_panel
from tests.support.polling import wait_until
from tests.support.storage import find_files_containing, run_cli

CODE = "739214"


@pytest.fixture
def channel():
    yield (channel := PtyChannel())
    channel.close()


@pytest.fixture
def site(tmp_path, channel):
    settings = FAST_SETTINGS | {"osdp.port": channel.port, "osdp.address": OSDP_ADDRESS}
    with Site.create(tmp_path / "site", simulated=True, settings=settings) as site:
        with site.roster.change("test") as transaction:
            person_id = transaction.add_person("Code A", "None needed")
            transaction.set_access(person_id, {"method": "code"})
            transaction.set_code(person_id, CODE)
        run_cli(site.path, "osdp", "key", stdin=KEY.hex(" ").upper() + "\r\n")
        run_cli(site.path, "card", "set", "Code A", stdin="1:1\n")
        yield site


@pytest.fixture
def harness(site):
    with run_daemon(site) as harness:
        yield harness
        assert harness.sim.release_count == 0


@pytest.fixture
def panel(harness, channel):
    with ExitStack() as exit_stack:
        panel = exit_stack.enter_context(run_control_panel(channel))
        wait_until(lambda: panel.is_sc_active(OSDP_ADDRESS) and harness.get_status()["panel_online"])
        yield panel


def stop_polling(panel):
    """Stop `panel`, and wait until the reader has processed the last poll."""
    panel.stop()
    original = OsdpReader.process_commands
    with mock.patch.object(OsdpReader, "process_commands", side_effect=original, autospec=True) as spy:
        # When the third `process_commands` call starts, two calls have completed since the last poll was
        # sent.
        wait_until(lambda: spy.call_count >= 3)


def get_denial_reason(harness):
    row, _ = harness.wait_for_decision(lambda: harness.sim.type_code(CODE))
    assert row.type == "denied"
    return row.reason


def test_hand_grant_is_logged_then_sent_as_encrypted_card_read(site, harness, panel, channel):
    person_id = enrol_drawn_hand(site, 1)
    run_cli(site.path, "card", "set", "Hand 1", stdin="12:3456\n")
    log_snapshots = []

    def record_logged_grants(*_):
        with Site(site.path) as thread_site:
            log_snapshots.append(
                [event.person for event in thread_site.audit.iter_events() if event.type == "granted"]
            )
        return 0

    panel.set_event_handler(record_logged_grants)
    wait_until(lambda: harness.send_frames(get_frames(1))["type"] == "granted")
    card_read = panel.get_event(OSDP_ADDRESS)
    assert (card_read.format, card_read.bits) == (osdp.CardFormat.Wiegand, 26)
    assert card_read.data.hex() == "0606c040"
    wait_until(lambda: harness.list_events("read_sent") and log_snapshots)
    assert log_snapshots == [[person_id]]
    assert harness.list_events("read_sent")[0].details == {"grant": harness.list_events("granted")[0].seq}
    assert card_read.data not in channel.received_bytes
    assert "12:3456" not in run_cli(site.path, "audit", "list", "--json").out
    run_cli(site.path, "people", "erase", "Hand 1", "--yes")
    assert not find_files_containing(site.path, "12:3456")


def test_local_denial_sends_no_card_read(site, harness, panel):
    run_cli(site.path, "people", "suspend", "Code A")
    assert get_denial_reason(harness) == "suspended"
    run_cli(site.path, "people", "resume", "Code A")
    run_cli(site.path, "lockdown", "on")
    assert get_denial_reason(harness) == "lockdown"
    run_cli(site.path, "lockdown", "off")
    run_cli(site.path, "card", "remove", "Code A")
    assert get_denial_reason(harness) == "no_card_number"
    assert "panel controls" in run_cli(site.path, "hold-open", "on", code=1).err
    assert panel.get_event(OSDP_ADDRESS, timeout=0.2) is None


def test_panel_controls_led_and_buzzer_only_and_receives_tamper_status(site, harness, panel):
    unlock_command = commands.Output(control_code=osdp.OutputControlCode.PermanentOn)
    led_command = commands.LED(
        permanent=commands.PermanentLEDParams(on_color=osdp.LEDColor.Green, on_count=1)
    )
    for command in (unlock_command, led_command, commands.Buzzer(on_count=1)):
        assert panel.submit_command(OSDP_ADDRESS, command)
    wait_until(lambda: harness.components.box.feedback.state == SteadyIndication("gb"))
    client.send_request(site, "sim_input", name="tamper", on=True)
    assert panel.get_event(OSDP_ADDRESS) == events.Status(type=osdp.StatusReportType.Local, report=b"\1\0")


def test_unpolled_card_read_is_dropped(harness, panel, monkeypatch):
    stop_polling(panel)
    with monkeypatch.context() as patch:
        patch.setattr(panel_service, "READ_TIMEOUT_SECONDS", 0.2)
        harness.sim.type_code(CODE)
        wait_until(lambda: harness.list_events("read_dropped") and harness.list_events("denied"))
    assert [(row.type, row.reason) for row in harness.list_events("granted", "denied")] == [
        ("denied", "panel_offline")
    ]
    run_cli(harness.site.path, "card", "set", "Code A", "--format", "32", stdin="258\n")
    panel.start()
    assert panel.get_event(OSDP_ADDRESS, timeout=0.5) is None
    harness.sim.type_code(CODE)
    assert panel.get_event(OSDP_ADDRESS).data == b"\0\0\1\2"


def test_queued_card_read_is_not_sent_after_lockdown(site, harness, panel, monkeypatch):
    monkeypatch.setattr(panel_service, "READ_TIMEOUT_SECONDS", 60)
    monkeypatch.setattr("edge.daemon.admission.access_controller.DECISION_TIMEOUT_SECONDS", 60)
    stop_polling(panel)
    harness.sim.type_code(CODE)
    wait_until(lambda: harness.components.panel._poll_event)
    run_cli(site.path, "lockdown", "on")
    panel.start()
    wait_until(lambda: harness.list_events("denied"))
    assert [row.reason for row in harness.list_events("granted", "denied")] == ["lockdown"]
    assert panel.get_event(OSDP_ADDRESS, timeout=0.3) is None


def test_lost_reply_is_not_retransmitted_after_timeout(harness, panel, channel, monkeypatch):
    monkeypatch.setattr(panel_service, "READ_TIMEOUT_SECONDS", 0.5)
    # An encrypted reply (SCS_18) with card data (osdp_RAW).
    channel.should_drop = lambda data: b"\x18\x50" in data
    harness.sim.type_code(CODE)
    wait_until(lambda: harness.list_events("read_dropped"), timeout=5)
    channel.should_drop = lambda data: False
    assert [row.type for row in harness.list_events("read_sent", "read_dropped")] == [
        "read_sent",
        "read_dropped",
    ]
    assert panel.get_event(OSDP_ADDRESS, timeout=1) is None


@pytest.mark.parametrize("key", [KEY[::-1], None], ids=["wrong key", "no key"])
def test_panel_without_key_receives_no_card_read(harness, channel, key):
    with run_control_panel(channel, key) as panel:
        wait_until(lambda: len(channel.received_bytes) > 60)
        assert get_denial_reason(harness) == "panel_offline"
        assert panel.get_event(OSDP_ADDRESS, timeout=0.2) is None


def test_panel_can_change_key(site, harness, panel):
    panel.submit_command(OSDP_ADDRESS, commands.Keyset(data=KEY[::-1]))
    wait_until(lambda: [row for row in harness.list_events("osdp_key_set") if row.actor == "panel"])
    assert read_osdp_key(site.keys) == KEY[::-1]


def test_new_key_applies_without_restart_and_is_not_leaked(site, harness, panel, channel):
    key = run_cli(site.path, "osdp", "key", "--new").out.strip()
    panel.stop()
    wait_until(lambda: not harness.get_status()["panel_online"])
    with run_control_panel(channel, bytes.fromhex(key)):
        wait_until(lambda: harness.get_status()["panel_online"])
    panel.start()
    assert not find_files_containing(site.path, key)


def test_missing_port_causes_fault_and_denial(site):
    site.change_settings({"osdp.port": str(site.path / "absent")})
    with run_daemon(site) as harness:
        assert "cannot open the panel's port" in harness.get_status()["faults"]["osdp"]
        assert get_denial_reason(harness) == "panel_offline"


@pytest.mark.parametrize(
    "input_text", ["", "abc", "00" * 16, bytes(range(0x30, 0x40)).hex(), KEY.hex() + "00"]
)
def test_invalid_or_default_key_is_rejected(site, input_text):
    run_cli(site.path, "osdp", "key", stdin=input_text, code=1)
    assert read_osdp_key(site.keys) == KEY


def test_card_input_is_normalised_or_rejected(site):
    for input_text in ("12:3456", " 012 : 03456\r\n", "12-3456", "12 3456", "12/3456"):
        assert str(parse_card(input_text, "26")) == "26:12:3456"
    for input_text in ("3456", "12,345", "256:1", "1:65536", "1:-2", "0x1:2", ""):
        with pytest.raises(HandgateError):
            parse_card(input_text, "26")
    with site.roster.change("test") as transaction:
        transaction.add_person("Code B", "None needed")
    assert "belongs to Code A" in run_cli(site.path, "card", "set", "Code B", stdin="1:1", code=1).err
