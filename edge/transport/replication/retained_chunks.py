"""Publishes a list of changes as retained messages of bounded size."""

from collections.abc import Callable, Sequence

from edge.domain.changes import Change, Record
from edge.transport.mqtt.connection import MqttConnection
from edge.transport.replication.merging import MAX_CHUNK_CHANGES, group_changes


class RetainedChunks:
    """The messages on the topics `prefix` + N. `encode` returns the payload for a topic and its records."""

    def __init__(
        self, connection: MqttConnection, prefix: str, encode: Callable[[str, dict[str, Record]], bytes]
    ) -> None:
        self._connection, self._prefix, self._encode = connection, prefix, encode
        self._published_chunks: dict[str, object] = {}

    def adopt_topic(self, topic: str) -> None:
        """Make `publish` overwrite or clear `topic`, whose message is from an earlier connection."""
        self._published_chunks.setdefault(topic, None)

    def publish(self, changes: Sequence[tuple[str, Change]], force: bool = False) -> None:
        """Publish the chunks of `changes` that differ from the last call's, or all of them with `force`."""
        chunks = {
            f"{self._prefix}{start // MAX_CHUNK_CHANGES}": changes[start : start + MAX_CHUNK_CHANGES]
            for start in range(0, len(changes), MAX_CHUNK_CHANGES)
        }
        for topic, chunk in reversed(chunks.items()):
            if force or chunk != self._published_chunks.get(topic):
                self._connection.publish(topic, self._encode(topic, group_changes(chunk)), retain=True)
        for topic in self._published_chunks.keys() - chunks.keys():
            self._connection.publish(topic, b"", retain=True)
        self._published_chunks = dict(chunks)
