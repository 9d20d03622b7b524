"""A single-threaded TLS connection to the MQTT broker. After a BrokerError, the caller must reconnect."""

import math
import select
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo, MQTTv5, error_string, topic_matches_sub
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from edge.errors import HandgateError
from edge.site import Site
from edge.site.clone_detection import compute_host_id
from edge.store.secrets import read_mqtt_password

_KEEPALIVE_SECONDS = 15
_ACK_TIMEOUT_SECONDS = 30.0
_MAX_BUFFERED_MESSAGES = 2000
_MAX_INFLIGHT_MESSAGES = 20
_MAX_PACKET_BYTES = 268_435_455  # The protocol's limit, which applies if the broker announces none.
_MAX_DRAIN_SECONDS = 1.0
_MIN_RETAINED_TIMEOUT_SECONDS, _MAX_RETAINED_TIMEOUT_SECONDS = 0.05, 2.0
_RETAINED_TIMEOUT_DECAY = 0.9  # The factor for each fetch.


class BrokerError(HandgateError):
    """The connection to the MQTT broker failed or was lost, or the broker does not accept a request."""


class _RetainedFetch:
    """The payloads received so far for the topic `filters` of one `fetch_retained` call."""

    def __init__(self, filters: Iterable[str]) -> None:
        self.filters = set(filters)
        self._wildcard_filters = [name for name in self.filters if "+" in name or "#" in name]
        self.payloads: dict[str, bytes] = {}
        self.max_wait_seconds = 0.0  # The longest wait that ended with a new topic.

    def matches_topic(self, topic: str) -> bool:
        return topic in self.filters or _matches_any_filter(self._wildcard_filters, topic)

    @property
    def is_complete(self) -> bool:
        return not self._wildcard_filters and len(self.payloads) == len(self.filters)


class MqttConnection:
    """A synchronous wrapper of a paho client. Network I/O runs only during calls to this class's methods."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._unacked_ids: set[int] = set()
        self._optional_ids: set[int] = set()  # The unacknowledged requests that the broker may refuse.
        self._error_message: str | None = None
        self._inbox: dict[str, bytes] = {}
        self._subscribed_filters: set[str] = set()
        self._fetch = _RetainedFetch(())
        self._retained_timeout = _MIN_RETAINED_TIMEOUT_SECONDS
        self._has_late_retained_message = False
        # paho ignores the broker's Receive Maximum, and its own limit cannot change after connecting.
        self._publish_queue: deque[Callable[[], MQTTMessageInfo]] = deque()
        self._max_inflight_count, self._max_packet_bytes = _MAX_INFLIGHT_MESSAGES, _MAX_PACKET_BYTES

        client.on_connect = lambda _client, _userdata, _flags, reason_code, properties: self._handle_connack(
            reason_code, properties
        )
        client.on_publish = lambda _client, _userdata, message_id, reason_code, _properties: self._handle_ack(
            message_id, "a message", [reason_code]
        )
        client.on_subscribe = lambda _client, _userdata, message_id, reason_codes, _properties: (
            self._handle_ack(message_id, "a subscription", reason_codes)
        )
        client.on_unsubscribe = lambda _client, _userdata, message_id, *_: self._unacked_ids.discard(
            message_id
        )
        client.on_message = lambda _client, _userdata, message: self._handle_message(message)

    def publish(
        self, topic: str, payload: bytes | str, *, retain: bool = False, expiry_seconds: int | None = None
    ) -> None:
        """Publish `payload` at QoS 1, in order, without waiting for the acknowledgement.

        An empty retained payload clears `topic`. The broker drops the message after `expiry_seconds`. Raise
        BrokerError, and stay connected, if the message exceeds the broker's Maximum Packet Size.
        """
        properties = None
        if expiry_seconds:
            properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
            properties.MessageExpiryInterval = expiry_seconds
        content = payload.encode() if isinstance(payload, str) else payload
        field_bytes = 2 + len(topic.encode()) + (5 if expiry_seconds else 0) + len(content)
        self._check_packet_size(f"a message on {topic}", field_bytes)
        self._publish_queue.append(partial(self._client.publish, topic, content, 1, retain, properties))
        self._send_queued_messages()

    def subscribe(self, *filters: str, is_optional: bool = False) -> None:
        """Subscribe to `filters`. A refusal by the broker raises BrokerError, unless `is_optional` is set."""
        self._subscribed_filters.update(filters)
        self._request_subscription(filters, is_optional)

    def receive_messages(self, timeout: float) -> dict[str, bytes]:
        """Return the latest payload received on each subscribed topic since the previous call.

        If no message is buffered, first wait up to `timeout` seconds for a message.
        """
        self._drain_network(0 if self._inbox else timeout)
        messages, self._inbox = self._inbox, {}
        return messages

    def has_message(self, topic: str) -> bool:
        """Return, without blocking, whether the next `receive_messages` call will return `topic`."""
        self._drain_network(0)
        return topic in self._inbox

    def fetch_retained(self, filters: Iterable[str]) -> dict[str, bytes]:
        """Return the retained payloads that match `filters`, by topic.

        MQTT does not mark the end of the retained messages. If a topic is absent or a filter has a wildcard,
        the fetch ends when no new topic has arrived for a timeout, so the caller must retry a missing topic.
        The timeout doubles whenever the broker turns out to be slower, and otherwise decays.
        """
        fetch = _RetainedFetch(filters)
        if not fetch.filters:
            return {}
        self.wait_until(lambda: not self._publish_queue)
        self._drain_network(0)
        if self._has_late_retained_message:
            self._retained_timeout = min(2 * self._retained_timeout, _MAX_RETAINED_TIMEOUT_SECONDS)
        self._fetch, self._has_late_retained_message = fetch, False
        try:
            self._request_subscription(fetch.filters)
            while not fetch.is_complete and self._wait_for_new_topic(fetch):
                pass
            if temporary_filters := fetch.filters - self._subscribed_filters:
                self._expect_ack(self._client.unsubscribe(list(temporary_filters)))
            if not fetch.is_complete:
                self.wait_for_acks()  # On a slow network, more messages may precede the UNSUBACK.
        finally:
            self._fetch = _RetainedFetch(())
        # The timeout stays at about twice the broker's latency or more.
        if 2 * fetch.max_wait_seconds < self._retained_timeout:
            decayed_timeout = _RETAINED_TIMEOUT_DECAY * self._retained_timeout
            self._retained_timeout = max(decayed_timeout, _MIN_RETAINED_TIMEOUT_SECONDS)
        return {topic: payload for topic, payload in fetch.payloads.items() if payload}

    def wait_for_acks(self) -> None:
        """Wait until the broker has acknowledged every outstanding request."""
        self.wait_until(lambda: not self._unacked_ids and not self._publish_queue)

    def wait_until(self, condition: Callable[[], bool]) -> None:
        """Run the network loop until `condition` is true. Raise BrokerError after `_ACK_TIMEOUT_SECONDS`."""
        deadline = time.monotonic() + _ACK_TIMEOUT_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise BrokerError(f"the broker did not respond within {_ACK_TIMEOUT_SECONDS:g} s")
            self._poll_network(0.2)

    def _poll_network(self, timeout: float) -> None:
        error_code = self._client.loop(timeout)
        if self._error_message:
            raise BrokerError(self._error_message)
        if error_code:
            raise BrokerError(f"the connection to the broker ended: {error_string(error_code)}")
        self._send_queued_messages()

    def _drain_network(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for a packet, then read all buffered packets. paho reads only one."""
        self._poll_network(timeout)
        deadline = time.monotonic() + _MAX_DRAIN_SECONDS  # A flood of messages must not stall the caller.
        while self._is_readable() and time.monotonic() < deadline:
            self._poll_network(0)

    def _is_readable(self) -> bool:
        sock: Any = self._client.socket()
        if sock is None:
            return False
        poller = select.poll()
        poller.register(sock, select.POLLIN)
        return bool(sock.pending() or poller.poll(0))

    def _wait_for_new_topic(self, fetch: _RetainedFetch) -> bool:
        """Return whether `fetch` receives another topic within the timeout for retained messages."""
        topic_count, started_at = len(fetch.payloads), time.monotonic()
        deadline = started_at + self._retained_timeout
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            self._drain_network(remaining_seconds)
            if len(fetch.payloads) > topic_count:
                fetch.max_wait_seconds = max(fetch.max_wait_seconds, time.monotonic() - started_at)
                return True
        return False

    def _send_queued_messages(self) -> None:
        while self._publish_queue and len(self._unacked_ids) < self._max_inflight_count:
            self._unacked_ids.add(self._publish_queue.popleft()().mid)

    def _request_subscription(self, filters: Collection[str], is_optional: bool = False) -> None:
        self._check_packet_size("a subscription", sum(3 + len(name.encode()) for name in filters))
        self._expect_ack(self._client.subscribe([(topic_filter, 0) for topic_filter in filters]), is_optional)
        self.wait_for_acks()

    def _check_packet_size(self, request_description: str, field_bytes: int) -> None:
        """Raise BrokerError if a packet with `field_bytes` of topics, properties and payload is too large."""
        remaining_length = field_bytes + 3  # The packet id and the length of the properties.
        packet_bytes = 1 + math.ceil(remaining_length.bit_length() / 7) + remaining_length
        if packet_bytes > self._max_packet_bytes:
            raise BrokerError(
                f"{request_description} needs {packet_bytes:,} bytes, but the broker's maximum packet size "
                f"is {self._max_packet_bytes:,}: raise that limit (max_packet_size in Mosquitto)"
            )

    def _handle_connack(self, reason_code: ReasonCode, properties: Properties | None) -> None:
        self._handle_ack(0, "the connection", [reason_code])
        receive_maximum = getattr(properties, "ReceiveMaximum", _MAX_INFLIGHT_MESSAGES)
        self._max_inflight_count = min(receive_maximum, _MAX_INFLIGHT_MESSAGES)
        self._max_packet_bytes = getattr(properties, "MaximumPacketSize", _MAX_PACKET_BYTES)

    def _expect_ack(self, request: tuple[Any, int | None], is_optional: bool = False) -> None:
        self._unacked_ids.add(message_id := request[1] or 0)
        if is_optional:
            self._optional_ids.add(message_id)

    def _handle_ack(self, message_id: int, request_description: str, reason_codes: list[ReasonCode]) -> None:
        self._unacked_ids.discard(message_id)
        if message_id in self._optional_ids:
            self._optional_ids.remove(message_id)
            return
        for reason_code in reason_codes:
            if reason_code.is_failure:
                self._error_message = (
                    f"the broker refused {request_description} ({reason_code}): "
                    "check the account and its access list"
                )

    def _handle_message(self, message: MQTTMessage) -> None:
        """Store `message` in the current fetch, the inbox or both.

        The retain flag is set only on a reply to a subscription. A live message supersedes such a reply.
        """
        topic, fetch = message.topic, self._fetch
        if fetch.matches_topic(topic) and _store_message(fetch.payloads, message) and message.retain:
            return
        if _matches_any_filter(self._subscribed_filters, topic):
            _store_message(self._inbox, message)
        elif message.retain and not fetch.matches_topic(topic):
            self._has_late_retained_message = True


def _matches_any_filter(filters: Iterable[str], topic: str) -> bool:
    return any(topic_matches_sub(topic_filter, topic) for topic_filter in filters)


def _store_message(payloads: dict[str, bytes], message: MQTTMessage) -> bool:
    """Add `message` to `payloads` unless it is superseded or `payloads` is full. Return whether it was."""
    is_stored = not message.retain if message.topic in payloads else len(payloads) < _MAX_BUFFERED_MESSAGES
    if is_stored:
        payloads[message.topic] = bytes(message.payload)
    return is_stored


@contextmanager
def connect(
    site: Site, purpose: str, will: tuple[str, str] | None = None, retain_will: bool = True
) -> Iterator[MqttConnection]:
    """Connect to the site's broker, with a client id that ends in `purpose`.

    `will` is a (topic, payload) pair. The broker publishes the pair when the connection ends,
    even if the block exits normally.
    """
    settings = site.config.mqtt
    # A broker disconnects a client whose id is reused, and a cloned site has the original's key.
    client_id = f"handgate-{site.audit.get_head().key[:12]}-{compute_host_id(site.paths)}-{purpose}"
    client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=MQTTv5)
    client.tls_set_context(_create_tls_context(site))
    if settings.username:
        client.username_pw_set(settings.username, read_mqtt_password(site.keys))
    if will:
        client.will_set(*will, qos=1, retain=retain_will)
    connection = MqttConnection(client)
    try:
        client.connect(str(settings.host), settings.port, _KEEPALIVE_SECONDS)
    except (OSError, UnicodeError) as error:  # UnicodeError: an invalid host name, such as broker..lan.
        raise BrokerError(f"cannot connect to the broker {settings.host}:{settings.port}: {error}") from None
    sock: Any = client.socket()
    try:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.wait_until(client.is_connected)
        yield connection
    finally:
        sock.close()


def _create_tls_context(site: Site) -> ssl.SSLContext:
    ca_file = site.config.mqtt.ca_file
    try:
        context = ssl.create_default_context(cafile=site.path / ca_file if ca_file else None)
    except OSError as error:
        raise BrokerError(f"mqtt.ca_file: cannot read {ca_file} as PEM certificates: {error}") from None
    if ca_file:
        # Strict mode, the default since Python 3.13, rejects a CA made by a plain `openssl req -x509`.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
