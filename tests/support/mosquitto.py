"""A real Mosquitto on loopback with TLS, and a subscriber that records every message."""

import json
import os
import subprocess
from contextlib import contextmanager

import pytest
from paho.mqtt.client import Client, topic_matches_sub
from paho.mqtt.enums import CallbackAPIVersion

from edge.tools.broker import HOST, LocalBroker, find_mosquitto
from tests.support.polling import wait_until


class Broker(LocalBroker):
    """A `LocalBroker` that can have accounts and subscribers.

    `accounts` maps user names to passwords. If `accounts` is None, anonymous clients may connect.
    """

    def __init__(self, directory, accounts=None, acl=None, options=()):
        if not (executable := find_mosquitto()):
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("mosquitto is not installed")
        password_path, acl_path = directory / "passwords", directory / "acl"
        access_options = (
            [f"password_file {password_path}", f"acl_file {acl_path}"]
            if accounts
            else ["allow_anonymous true"]
        )
        super().__init__(executable, directory, [*options, *access_options])
        if accounts:
            password_path.write_text("".join(f"{name}:{password}\n" for name, password in accounts.items()))
            subprocess.run(["mosquitto_passwd", "-U", password_path], check=True, capture_output=True)
            acl_path.write_text(acl)

    @contextmanager
    def open_subscriber(self, account=None):
        client = Client(CallbackAPIVersion.VERSION2)
        client.tls_set(str(self.certificate))
        if account:
            client.username_pw_set(*account)
        subscriber = Subscriber(client)
        client.connect(HOST, self.port)
        client.loop_start()
        try:
            wait_until(lambda: subscriber.is_subscribed)
            yield subscriber
        finally:
            client.disconnect()
            client.loop_stop()

    def fetch_retained(self, topic_filter="#"):
        """Return the retained payloads that match `topic_filter`, by topic."""
        with self.open_subscriber() as subscriber:
            subscriber.publish("end", b"marks the end of the retained messages", retain=False)
            wait_until(lambda: subscriber.get_payloads("end"))
            return {
                topic: payload
                for topic, payload in subscriber.get_latest_payloads(topic_filter).items()
                if topic != "end"
            }


class Subscriber:
    """Subscribes to every topic, and appends each (topic, payload) to `messages`."""

    def __init__(self, client):
        self._client, self.messages, self.is_subscribed = client, [], False
        client.on_connect = lambda *_: client.subscribe("#")
        client.on_subscribe = lambda *_: setattr(self, "is_subscribed", True)
        client.on_message = lambda _client, _userdata, message: self.messages.append(
            (message.topic, message.payload)
        )

    def publish(self, topic, payload, retain=True):
        message = self._client.publish(topic, payload, qos=1, retain=retain)
        message.wait_for_publish(10)
        assert message.is_published(), f"the broker did not acknowledge the message on {topic} within 10 s"

    def get_payloads(self, topic_filter):
        return [payload for topic, payload in self.messages[:] if topic_matches_sub(topic_filter, topic)]

    def get_documents(self, topic_filter):
        return [json.loads(payload) for payload in self.get_payloads(topic_filter) if payload]

    def get_latest_payloads(self, topic_filter):
        return {
            topic: payload for topic, payload in self.messages[:] if topic_matches_sub(topic_filter, topic)
        }
