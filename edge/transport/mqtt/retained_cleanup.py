"""Clears the retained topics that are stale after a door is renamed or Home Assistant is disabled."""

from collections.abc import Collection
from contextlib import suppress

from edge.domain.events import StoredEvent
from edge.errors import SiteDataError
from edge.site import Site
from edge.transport.mqtt.connection import BrokerError, connect
from edge.transport.mqtt.discovery import DISCOVERY_PREFIX, build_discovery_messages
from edge.transport.mqtt.events import CURSOR_KEY

_RETAINED_TOPICS_KEY = "mqtt_retained"


def list_status_topics(topic_root: str) -> list[str]:
    return [f"{topic_root}/{name}" for name in ("availability", "state", "health")]


def clear_stale_topics(site: Site, current_topics: Collection[str]) -> None:
    """Clear the retained topics that this door published earlier and that are not in `current_topics`.

    Call this function before publishing `current_topics`. A failure to clear a topic is ignored, so that the
    failure cannot block telemetry. Discovery topics are retried at every connection. Status topics get one
    attempt, because the broker's ACL often denies access to the topics of a door's former name.
    """
    stale_topics = _load_retained_topics(site).difference(current_topics)
    discovery_topics = {topic for topic in stale_topics if topic.startswith(f"{DISCOVERY_PREFIX}/")}
    if _clear_topics(site, discovery_topics):
        _clear_topics(site, stale_topics - discovery_topics)
        stale_topics.clear()
    tracked_topics = sorted(stale_topics.union(current_topics))
    if tracked_topics != site.audit.db.get_meta(_RETAINED_TOPICS_KEY):
        site.audit.db.set_meta(_RETAINED_TOPICS_KEY, tracked_topics)


def _load_retained_topics(site: Site) -> set[str]:
    """Return the topics on which this door has published retained messages.

    Release 0.1.0 did not store these topics. If none are stored, they are derived from the door name in the
    last published event.
    """
    log = site.audit
    if tracked_topics := log.db.get_meta(_RETAINED_TOPICS_KEY):
        return set(tracked_topics)
    if (cursor := log.db.get_meta(CURSOR_KEY)) is None or not (rows := log.fetch_page(int(cursor) - 1, 1)):
        return set()
    door_name = StoredEvent._make(rows[0]).door
    topic_root = f"{site.config.mqtt.prefix}/doors/{door_name}"
    return {
        *list_status_topics(topic_root),
        *build_discovery_messages(topic_root, door_name, (), has_lock=True),
    }


def _clear_topics(site: Site, topics: Collection[str]) -> bool:
    """Clear the retained `topics` on a separate connection, and return whether that succeeded."""
    with suppress(BrokerError, SiteDataError):
        if topics:
            with connect(site, "withdrawal") as connection:
                for topic in topics:
                    connection.publish(topic, "", retain=True)
                connection.wait_for_acks()
        return True
    return False
