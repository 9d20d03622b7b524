"""MQTT telemetry from the real daemon to a real Mosquitto."""

import json
import os
import re
import shutil
import signal
import ssl
import subprocess
import threading
import time
from pathlib import Path

import jinja2
import pytest

from edge.domain.door import LATE_OPENING_SECONDS
from edge.domain.events import NewEvent
from edge.errors import HandgateError
from edge.site import Site
from edge.store.secrets import write_mqtt_password
from edge.tools.broker import HOST
from edge.transport.audit.certificate import create_certificate
from edge.transport.control import client
from edge.transport.mqtt.connection import MqttConnection, connect
from edge.transport.mqtt.telemetry import publish_telemetry
from hw.signals import Indication
from tests.support.daemon import FAST_SETTINGS, enrol_drawn_hand, get_frames, run_daemon
from tests.support.mosquitto import Broker
from tests.support.polling import wait_until
from tests.support.storage import FakeClock, find_files_containing, log_denials, run_cli

TOPIC_ROOT = "handgate/doors/front"
CODE = "739214"


def create_door_site(path, broker, **mqtt_settings):
    settings = (
        FAST_SETTINGS | broker.settings | {f"mqtt.{key}": value for key, value in mqtt_settings.items()}
    )
    site = Site.create(path / "site", simulated=True, settings=settings)
    with site.roster.change("test") as transaction:
        person_id = transaction.add_person("Code A", "None needed")
        transaction.set_access(person_id, {"method": "code"})
        transaction.set_code(person_id, CODE)
    return site


@pytest.fixture
def site(tmp_path, broker):
    with create_door_site(tmp_path, broker) as site:
        yield site


def render_sensor_value(listener, key):
    """Render the value template of sensor `key` on the latest state in `listener`, as Home Assistant does."""
    (config,) = listener.get_documents(f"homeassistant/+/+/{key}/config")
    state = listener.get_documents(config["state_topic"])[-1]
    return jinja2.Template(config["value_template"], undefined=jinja2.StrictUndefined).render(
        value_json=state
    )


def test_telemetry_is_published_without_person_names(site, broker):
    person_id = enrol_drawn_hand(site, 1)
    with broker.open_subscriber() as listener:
        with run_daemon(site) as harness:
            wait_until(lambda: listener.get_payloads(f"{TOPIC_ROOT}/health"))
            assert listener.get_payloads(f"{TOPIC_ROOT}/availability")[0] == b"online"
            assert harness.present_hand(get_frames(1)) == "match"
            wait_until(lambda: listener.get_payloads(f"{TOPIC_ROOT}/access"))
            (access_event,) = listener.get_documents(f"{TOPIC_ROOT}/access")
            assert (access_event["event_type"], access_event["person"]) == ("granted", person_id)
            assert listener.get_documents(f"{TOPIC_ROOT}/events")[0]["type"] == "started"
            sensor_keys = ("lock", "door", "fire", "tamper", "alarm", "fault", "lockdown")
            wait_until(lambda: {render_sensor_value(listener, key) for key in sensor_keys} == {"OFF"})
            time.sleep(LATE_OPENING_SECONDS)  # A door opened sooner would be attributed to the grant.
            client.send_request(site, "sim_input", name="door", on=True)
            wait_until(lambda: render_sensor_value(listener, "state") == "forced_open")
            active_keys = [key for key in sensor_keys if render_sensor_value(listener, key) == "ON"]
            assert active_keys == ["door", "alarm"]
        wait_until(lambda: listener.get_payloads(f"{TOPIC_ROOT}/availability")[-1] == b"offline")
        assert not re.search("Hand 1|Code A|command_topic", repr(listener.messages))


def test_duress_is_published_when_access_is_denied(site, broker):
    with site.roster.change("test") as transaction:
        transaction.set_code(site.roster.get_person_by_name("Code A").id, "582047", duress=True)
    run_cli(site.path, "lockdown", "on")
    with broker.open_subscriber() as listener, run_daemon(site) as harness:
        wait_until(lambda: listener.get_payloads(f"{TOPIC_ROOT}/health"))
        assert [harness.enter_code(code) for code in (CODE, "582047")] == ["lockdown"] * 2
        wait_until(lambda: len(listener.get_payloads(f"{TOPIC_ROOT}/access")) == 2)
        assert [event["duress"] for event in listener.get_documents(f"{TOPIC_ROOT}/access")] == [False, True]


def test_timed_out_grant_is_published_as_denial(site, broker, monkeypatch):
    monkeypatch.setattr("edge.daemon.admission.access_controller.ACTUATION_TIMEOUT_SECONDS", 0)
    with broker.open_subscriber() as listener, run_daemon(site) as harness:
        wait_until(lambda: listener.get_payloads(f"{TOPIC_ROOT}/health"))
        harness.sim.type_code(CODE)
        wait_until(lambda: listener.get_payloads(f"{TOPIC_ROOT}/access"))
        assert [event["reason"] for event in listener.get_documents(f"{TOPIC_ROOT}/access")] == ["too_late"]
        assert "granted" not in [event["type"] for event in listener.get_documents(f"{TOPIC_ROOT}/events")]


def test_grant_with_dropped_read_is_published_as_voided(site, broker):
    with broker.open_subscriber() as listener, run_daemon(site):
        wait_until(lambda: listener.get_payloads(f"{TOPIC_ROOT}/health"))
        site.audit.append_under_lock(
            lambda: [
                NewEvent("granted"),
                NewEvent("read_dropped", detail={"grant": site.audit.get_last_seq() + 1}),
            ]
        )
        wait_until(lambda: b"read_dropped" in b"".join(listener.get_payloads(f"{TOPIC_ROOT}/events")))
        types = [event["type"] for event in listener.get_documents(f"{TOPIC_ROOT}/events")]
        assert "grant_withdrawn" in types and not listener.get_payloads(f"{TOPIC_ROOT}/access")


def pause_broker_at_grant(broker, monkeypatch):
    """Suspend `broker` just before a grant is published to the `events` topic.

    Return a `threading.Event` that is set when the publisher next waits for the broker. Suspending the broker
    earlier could block the publisher on another message, before the publisher has read the grant.
    """
    publish, wait_for_acks = MqttConnection.publish, MqttConnection.wait_for_acks
    stalled_connections, blocked_event = [], threading.Event()

    def pause_and_publish(connection, topic, payload, **options):
        if topic == f"{TOPIC_ROOT}/events" and json.loads(payload)["type"] == "granted":
            broker.process.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, broker.process.pid, os.WSTOPPED)
            stalled_connections.append(connection)
        publish(connection, topic, payload, **options)

    def notify_and_wait(connection):
        if connection in stalled_connections:
            blocked_event.set()
        wait_for_acks(connection)

    monkeypatch.setattr(MqttConnection, "publish", pause_and_publish)
    monkeypatch.setattr(MqttConnection, "wait_for_acks", notify_and_wait)
    return blocked_event


def test_stale_grant_skips_access_topic_after_broker_stall(site, broker, monkeypatch):
    clock, blocked_event = FakeClock(), pause_broker_at_grant(broker, monkeypatch)
    with broker.open_subscriber() as listener, run_daemon(site, clock=clock) as harness:
        wait_until(lambda: listener.get_payloads(f"{TOPIC_ROOT}/health"))
        assert harness.enter_code(CODE) == "code"
        assert blocked_event.wait(10), "the publisher did not wait for the stalled broker within 10 s"
        clock.advance(seconds=10)
        broker.process.send_signal(signal.SIGCONT)
        assert harness.enter_code("135792") == "unknown_code"
        wait_until(lambda: listener.get_payloads(f"{TOPIC_ROOT}/access"))
        assert listener.get_documents(f"{TOPIC_ROOT}/access")[0]["event_type"] == "denied"
        assert "granted" in [event["type"] for event in listener.get_documents(f"{TOPIC_ROOT}/events")]


def test_utf16_password_is_rejected(tmp_path):
    password = "secret".encode("utf-16").decode(errors="surrogateescape")
    with Site.create(tmp_path / "site", simulated=True) as site, pytest.raises(HandgateError, match="UTF-8"):
        write_mqtt_password(site.keys, password)


def test_incoming_messages_do_not_unlock_door(site, broker):
    with broker.open_subscriber() as listener, run_daemon(site) as harness:
        wait_until(lambda: listener.get_payloads(f"{TOPIC_ROOT}/health"))
        for topic in ("state", "events", "access", "set", "lock/set"):
            for payload in ("UNLOCK", json.dumps({"relay": "unlocked", "type": "granted"})):
                listener.publish(f"{TOPIC_ROOT}/{topic}", payload)
        assert harness.enter_code("135792") == "unknown_code"
        assert harness.sim.release_count == 0


@pytest.mark.parametrize("stalls_first", [False, True])
def test_outage_does_not_block_door_and_backlog_is_published_in_order(site, broker, stalls_first):
    shutil.copy(broker.certificate, site.path / "trusted.pem")
    site.change_settings({"mqtt.ca_file": "trusted.pem"})
    with run_daemon(site) as harness:
        with broker.open_subscriber() as first_listener:
            wait_until(lambda: first_listener.get_payloads(f"{TOPIC_ROOT}/health"))
            assert harness.enter_code(CODE) == "code"
            wait_until(lambda: first_listener.get_payloads(f"{TOPIC_ROOT}/access"))
        broker.process.send_signal(signal.SIGSTOP if stalls_first else signal.SIGKILL)
        assert harness.enter_code(CODE) == "code"
        log_denials(site.path, 450)
        broker.kill()
        wait_until(lambda: "mqtt" in harness.get_status()["faults"])
        wait_until(lambda: harness.components.get_indication() is Indication.READY)
        assert harness.enter_code(CODE) == "code"
        last_seq, first_grant_seq = site.audit.get_last_seq(), harness.list_events("granted")[0].seq
        ca_path = site.path / "trusted.pem"
        ca_path.unlink()  # Stops the door from reconnecting before the listener has subscribed.
        broker.start()
        with broker.open_subscriber() as second_listener:
            shutil.copy(broker.certificate, ca_path)

            def list_published_seqs():
                return [event["seq"] for event in second_listener.get_documents(f"{TOPIC_ROOT}/events")]

            wait_until(lambda: last_seq in list_published_seqs())
            seqs = list_published_seqs()
            assert seqs == list(range(seqs[0], seqs[-1] + 1))
            assert seqs[0] <= first_grant_seq + 1
            assert not second_listener.get_payloads(f"{TOPIC_ROOT}/access")
            assert second_listener.get_payloads("homeassistant/#")


def test_untrusted_broker_receives_no_messages(tmp_path, broker):
    create_certificate(tmp_path / "other.pem", HOST)
    with create_door_site(tmp_path, broker, ca_file="../other.pem") as site, run_daemon(site) as harness:
        wait_until(lambda: "CERTIFICATE_VERIFY_FAILED" in harness.get_status()["faults"].get("mqtt", ""))
        assert not broker.fetch_retained()


def test_private_ca_is_trusted_despite_strict_x509_default(tmp_path, monkeypatch):
    def run_openssl(command):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)

    def create_strict_context(*arguments, create_context=ssl.create_default_context, **options):
        context = create_context(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    base_command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    run_openssl(f"{base_command} -subj /CN=authority -keyout ca.key -out ca.crt")
    subject_options = f"-subj /CN={HOST} -addext subjectAltName=DNS:{HOST}"
    run_openssl(f"{base_command} {subject_options} -CA ca.crt -CAkey ca.key -keyout k -out c")
    monkeypatch.setattr(ssl, "create_default_context", create_strict_context)
    broker = Broker(tmp_path / "broker")
    broker.certificate.write_text((tmp_path / "c").read_text() + (tmp_path / "k").read_text())
    with (
        broker,
        create_door_site(tmp_path, broker, ca_file="../ca.crt") as site,
        connect(site, "test") as connection,
    ):
        connection.publish("anything", "")
        connection.wait_for_acks()


def publish_discovery(site, **changes):
    """Apply the settings in `changes`, and publish the daemon's start-up messages.

    In each keyword, `__` represents the dot of the setting's name.
    """
    site.change_settings({key.replace("__", "."): value for key, value in changes.items()})
    with Site(site.path) as reopened_site:
        publish_telemetry(lambda: {"inputs": ["door"]}, dict, list, reopened_site, lambda: False)


@pytest.mark.parametrize("has_topic_record", [True, False], ids=["stored topic list", "0.1.0 database"])
def test_rename_or_disabled_discovery_clears_retained_topics(site, broker, has_topic_record):
    publish_discovery(site)
    if not has_topic_record:
        site.audit.db.set_meta("mqtt_retained", None)
    publish_discovery(site, door__name="lobby")
    assert [topic for topic in broker.fetch_retained() if "lobby" not in topic] == []
    publish_discovery(site, mqtt__prefix="annex")
    assert [topic for topic in broker.fetch_retained() if "annex" not in topic] == []
    assert broker.fetch_retained("homeassistant/#")
    publish_discovery(site, mqtt__home_assistant=False)
    assert not broker.fetch_retained("homeassistant/#")


def test_rename_during_outage_clears_old_topics_once(site, broker):
    publish_discovery(site)
    with pytest.raises(HandgateError, match="ca_file"):
        publish_discovery(site, door__name="lobby", mqtt__ca_file="absent")
    publish_discovery(site, door__name="hall", mqtt__ca_file=str(broker.certificate))
    assert [topic for topic in broker.fetch_retained() if "hall" not in topic] == []
    with create_door_site(site.path.parent / "successor", broker) as successor:
        publish_discovery(successor)
    publish_discovery(site)
    assert broker.fetch_retained("homeassistant/+/handgate_doors_front/#")


def read_documented_acl():
    manual = (Path(__file__).parents[3] / "docs/mqtt.md").read_text()
    return re.search(r"```\n(# /etc/mosquitto/handgate.acl.*?)```", manual, re.DOTALL)[1]


def test_renamed_door_with_new_account_clears_discovery_topics(tmp_path):
    accounts = dict.fromkeys(["front", "lobby", "homeassistant"], "word")
    with (
        Broker(tmp_path / "broker", accounts, read_documented_acl()) as broker,
        broker.open_subscriber(("homeassistant", "word")) as listener,
        create_door_site(tmp_path, broker, username="front") as site,
    ):
        write_mqtt_password(site.keys, "word")
        publish_discovery(site)
        publish_discovery(site, door__name="lobby", mqtt__username="lobby")
        wait_until(lambda: listener.get_payloads("handgate/doors/lobby/state"))
        assert set(listener.get_latest_payloads("homeassistant/+/handgate_doors_front/#").values()) == {b""}


def test_documented_acl_works_and_wrong_password_is_reported(tmp_path):
    accounts = {"front": "a long pässword", "homeassistant": "another"}
    with (
        Broker(tmp_path / "broker", accounts, read_documented_acl()) as broker,
        broker.open_subscriber(("homeassistant", "another")) as listener,
        create_door_site(tmp_path, broker, username="front") as site,
    ):
        run_cli(site.path, "mqtt", "password", stdin="wrong\n")
        with run_daemon(site) as harness:
            wait_until(lambda: "refused the connection" in harness.get_status()["faults"].get("mqtt", ""))
            run_cli(site.path, "mqtt", "password", stdin="a long pässword\r\n")
            wait_until(
                lambda: (
                    listener.get_payloads(f"{TOPIC_ROOT}/events") and listener.get_payloads("homeassistant/#")
                )
            )
        assert find_files_containing(site.path, "a long pässword") == [
            str(site.keys.directory / "mqtt.secret")
        ]
