"""`MqttConnection` against a real Mosquitto, directly and behind a proxy that delays packets."""

import itertools
from contextlib import contextmanager

import pytest

from edge.site import Site
from edge.transport.mqtt.connection import BrokerError, connect
from tests.support.mosquitto import Broker
from tests.support.mqtt_proxy import DelayingProxy
from tests.support.polling import wait_until

RECORDS = {f"records/{index}": b"record %d" % index for index in range(64)}
RETAINED_TIMEOUT_NAME = "edge.transport.mqtt.connection._MIN_RETAINED_TIMEOUT_SECONDS"


@contextmanager
def open_connection(directory, broker, port=None):
    settings = broker.settings | {"mqtt.port": port or broker.port}
    with (
        Site.create(directory / "site", simulated=True, settings=settings) as site,
        connect(site, "test") as connection,
    ):
        yield connection


@pytest.fixture
def connection(tmp_path, broker):
    with open_connection(tmp_path, broker) as connection:
        yield connection


@pytest.fixture
def publisher(broker):
    """Yield a second client, which has published `RECORDS` as retained messages."""
    with broker.open_subscriber() as publisher:
        for topic, payload in RECORDS.items():
            publisher.publish(topic, payload)
        yield publisher


def test_fetch_returns_only_present_topics(connection, publisher):
    assert connection.fetch_retained(["records/1", "records/absent"]) == {"records/1": b"record 1"}
    assert connection.fetch_retained(["records/+"]) == RECORDS
    assert connection.fetch_retained([]) == connection.receive_messages(0) == {}


def test_fetch_ends_when_all_delayed_topics_have_arrived(tmp_path, broker, publisher, monkeypatch):
    monkeypatch.setattr(RETAINED_TIMEOUT_NAME, 60)  # Exceeds the keepalive, so a wait for it would ping.
    with DelayingProxy(broker, 0.2).listen() as port, open_connection(tmp_path, broker, port) as connection:
        log_lines = []
        connection._client.on_log = lambda _client, _userdata, _level, line: log_lines.append(line)
        assert connection.fetch_retained(RECORDS) == RECORDS
        assert "Sending PINGREQ" not in log_lines


@pytest.mark.parametrize("filter_format", ["records/{}", "+/{}"])
def test_fetch_adapts_to_slow_broker(tmp_path, broker, publisher, filter_format):
    with DelayingProxy(broker, 0.3).listen() as port, open_connection(tmp_path, broker, port) as connection:
        # Each attempt requests another topic, so a late reply to an earlier attempt does not count.
        indexes = itertools.count()

        def fetch_next_record():
            index = next(indexes)
            payloads = connection.fetch_retained([filter_format.format(index)])
            assert payloads.keys() <= {f"records/{index}"}
            return payloads

        wait_until(fetch_next_record)
        assert connection.receive_messages(0) == {}


def test_retained_timeout_decays_to_minimum(connection, publisher):
    min_timeout, connection._retained_timeout = connection._retained_timeout, 2.0
    for _ in range(60):
        connection.fetch_retained(["records/1"])
    assert connection._retained_timeout == min_timeout


def test_retained_timeout_does_not_decay_to_broker_latency(tmp_path, broker, publisher):
    with DelayingProxy(broker, 0.3).listen() as port, open_connection(tmp_path, broker, port) as connection:
        connection._retained_timeout = 0.5
        for _ in range(3):
            connection.fetch_retained(["records/1"])
        assert connection._retained_timeout >= 0.5


def test_refusal_is_ignored_only_for_optional_subscription(tmp_path, broker):
    proxy = DelayingProxy(broker, 0, refused_suffix=b"refused")
    with proxy.listen() as port, open_connection(tmp_path, broker, port) as connection:
        connection.subscribe("refused", is_optional=True)
        connection.subscribe("granted")
        with pytest.raises(BrokerError, match=r"refused a subscription \(Not authorized"):
            connection.subscribe("refused")


@pytest.mark.parametrize("fetches_first", [False, True])
@pytest.mark.parametrize("topic_filter", ["records/1", "records/+"])
def test_fetch_leaves_subscription_active(connection, publisher, topic_filter, fetches_first):
    if fetches_first:
        connection.fetch_retained(["records/1"])
    connection.subscribe(topic_filter)
    wait_until(lambda: "records/1" in connection.receive_messages(0.1))
    assert connection.fetch_retained(["records/1"]) == {"records/1": b"record 1"}
    assert not connection.has_message("records/1")
    publisher.publish("records/1", b"live", retain=False)
    wait_until(lambda: connection.has_message("records/1"))
    assert connection.fetch_retained(["records/1"]) == {"records/1": b"record 1"}
    assert connection.receive_messages(0)["records/1"] == b"live"


def test_delayed_retained_message_does_not_replace_live_message(tmp_path, broker, publisher):
    with DelayingProxy(broker, 0.2).listen() as port, open_connection(tmp_path, broker, port) as connection:
        connection.subscribe("records/1")
        connection.subscribe("records/2")
        publisher.publish("records/1", b"live")
        wait_until(lambda: connection.has_message("records/2"))
        connection.fetch_retained(["absent"])
        assert connection.receive_messages(0)["records/1"] == b"live"


def test_receive_reads_all_buffered_packets(connection, broker):
    connection.subscribe("records/+")
    with broker.open_subscriber() as publisher:
        for topic, payload in RECORDS.items():
            publisher.publish(topic, payload)
        publisher.publish("end", b"")  # The broker has sent the earlier messages before it acknowledges this.
    assert connection.receive_messages(0) == RECORDS


def test_receive_maximum_is_respected(tmp_path):
    with Broker(tmp_path / "broker", options=["max_inflight_messages 3"]) as broker:
        proxy = DelayingProxy(broker, 0.02)
        with (
            proxy.listen() as port,
            broker.open_subscriber() as listener,
            open_connection(tmp_path, broker, port) as connection,
        ):
            for topic, payload in RECORDS.items():
                connection.publish(topic, payload)
            connection.wait_for_acks()
            wait_until(lambda: listener.messages == list(RECORDS.items()))
        assert proxy.max_inflight_count <= 3


@pytest.mark.parametrize(("expiry_seconds", "max_payload_bytes"), [(None, 991), (60, 986)])
def test_oversized_packet_is_refused_without_disconnecting(tmp_path, expiry_seconds, max_payload_bytes):
    with (
        Broker(tmp_path / "broker", options=["max_packet_size 1000"]) as broker,
        open_connection(tmp_path, broker) as connection,
    ):
        with pytest.raises(BrokerError, match=r"needs 1,001 bytes.* is 1,000.*max_packet_size"):
            connection.publish("t", bytes(max_payload_bytes + 1), expiry_seconds=expiry_seconds)
        with pytest.raises(BrokerError, match="a subscription needs"):
            connection.fetch_retained(["t" * 1000])
        connection.publish("t", bytes(max_payload_bytes), expiry_seconds=expiry_seconds)
        connection.wait_for_acks()
