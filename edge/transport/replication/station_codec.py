"""The keys with which a station writes its retained messages, and reads those of its predecessors."""

from edge.domain.people import Document
from edge.transport.replication.merging import RecordsBySubject
from edge.transport.replication.node_keys import NodeKeys
from edge.transport.replication.station_recovery import add_tags
from edge.transport.replication.wire import (
    ReplicationTopics,
    encode_records,
    get_topic_label,
    open_station_message,
    seal_document,
    sign_payload,
)


class StationCodec:
    """`site_key` is the current key. `known_site_keys` also has those that the broker's messages may use."""

    def __init__(self, keys: NodeKeys, topics: ReplicationTopics, removed_doors: frozenset[str]) -> None:
        self._keys, self.topics = keys, topics
        self.site_key = keys.derive_site_key(removed_doors)
        self.known_site_keys = {self.site_key}

    def encode(self, records: RecordsBySubject) -> Document:
        return encode_records(add_tags(self._keys.tag_key, records))

    def seal(self, topic: str, document: Document) -> bytes:
        return sign_payload(self._keys, seal_document(self.site_key, get_topic_label(topic), document))

    def open(self, topic: str, payload: bytes) -> Document | None:
        return open_station_message(self._keys.signing_key, self.site_key, topic, payload)

    def open_with_any_key(self, topic: str, payload: bytes) -> Document | None:
        documents = (
            open_station_message(self._keys.signing_key, key, topic, payload) for key in self.known_site_keys
        )
        return next(filter(None, documents), None)
