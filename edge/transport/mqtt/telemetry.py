"""Publishes a door's state, health and events. The connection has no subscriptions."""

import json
import time
from collections.abc import Callable
from typing import Any

from edge.site import Site
from edge.store.log.voided_grants import UnloggedVoidsCallback
from edge.transport import ContinueCallback
from edge.transport.mqtt.connection import connect
from edge.transport.mqtt.discovery import build_discovery_messages
from edge.transport.mqtt.events import EventPublisher, init_cursor
from edge.transport.mqtt.retained_cleanup import clear_stale_topics, list_status_topics

StatusGetter = Callable[[], dict[str, Any]]

_POLL_SECONDS = 0.1
_HEALTH_INTERVAL_SECONDS = 60.0


def publish_telemetry(
    get_condition: StatusGetter,
    get_status: StatusGetter,
    voided_grants: UnloggedVoidsCallback,
    site: Site,
    should_continue: ContinueCallback,
) -> None:
    """Connect to the broker and publish until `should_continue` returns False.

    `get_condition` supplies the payload of the `state` topic, and `get_status` that of the `health` topic.
    `voided_grants` returns the sequence numbers of the grants whose voiding is not yet logged.
    """
    config = site.config
    topic_root = f"{config.mqtt.prefix}/doors/{config.door.name}"
    discovery_messages = {}
    if config.mqtt.home_assistant:
        discovery_messages = build_discovery_messages(
            topic_root, config.door.name, get_condition()["inputs"], not config.osdp.port
        )
    clear_stale_topics(site, [*discovery_messages, *list_status_topics(topic_root)])
    init_cursor(site.audit)
    with connect(site, "events", will=(f"{topic_root}/availability", "offline")) as connection:
        for topic, payload in discovery_messages.items():
            connection.publish(topic, payload, retain=True)
        connection.publish(f"{topic_root}/state", json.dumps(published_state := get_condition()), retain=True)
        connection.publish(f"{topic_root}/availability", "online", retain=True)
        connection.wait_for_acks()
        publisher, health_due_at = EventPublisher(site.audit, connection, topic_root, voided_grants), 0.0
        while should_continue():
            if (state := get_condition()) != published_state:
                connection.publish(f"{topic_root}/state", json.dumps(state), retain=True)
                published_state, health_due_at = state, 0.0
            if time.monotonic() > health_due_at:
                connection.publish(f"{topic_root}/health", json.dumps(get_status()), retain=True)
                health_due_at = time.monotonic() + _HEALTH_INTERVAL_SECONDS
            if not publisher.publish_page():
                connection.receive_messages(_POLL_SECONDS)
