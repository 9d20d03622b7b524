"""Replication topics, and the encryption and signing of messages."""

import json
import zlib
from collections.abc import Mapping

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from edge.domain.changes import Change, Record, decode_changes, encode_changes
from edge.domain.people import Document
from edge.store.cipher import SealError, seal, unseal
from edge.transport.replication.node_keys import NodeKeys

_SIGNATURE_BYTES = 64
_MAX_DOCUMENT_BYTES = 32_000_000  # After decompression.


class ReplicationTopics:
    """The MQTT topics of the site whose station has `signing_key`. See the package's docstring."""

    def __init__(self, prefix: str, signing_key: str) -> None:
        self.root = f"{prefix}/roster/{signing_key[:16]}"
        self.membership, self.returned_membership = f"{self.root}/station/head", f"{self.root}/doors/head"
        self.rules, self.position = f"{self.root}/station/rules", f"{self.root}/station/position"
        self.pending_prefix = f"{self.root}/station/pending/"
        self.revocations_prefix = f"{self.root}/doors/revocations/"

    def build_page_topic(self, page: int) -> str:
        return f"{self.root}/station/pages/{page}"

    def build_revocations_prefix(self, door_key: str) -> str:
        return f"{self.revocations_prefix}{door_key[:16]}/"

    def build_report_topic(self, door_key: str) -> str:
        return f"{self.root}/doors/reports/{door_key[:16]}"

    def build_will_topic(self, door_key: str) -> str:
        return f"{self.root}/doors/wills/{door_key[:16]}"

    def build_reply_topic(self, door_key: str) -> str:
        return f"{self.root}/station/replies/{door_key[:16]}"


def encode_records(records: Mapping[str, Record]) -> Document:
    return {subject: encode_changes(record.values()) for subject, record in records.items()}


def decode_records(document: Document) -> dict[str, dict[str, Change]]:
    return {subject: decode_changes(changes) for subject, changes in document.items()}


def seal_document(key: bytes, kind: str, document: Document) -> bytes:
    """Compress and encrypt `document`. `kind` is authenticated, so one message cannot pass for another."""
    return seal(key, zlib.compress(json.dumps(document, separators=(",", ":")).encode(), 1), kind)


def unseal_document(key: bytes, kind: str, payload: bytes) -> Document | None:
    """Return the document that `seal_document` made for `key` and `kind`, or None if `payload` is not one."""
    try:
        return dict(
            json.loads(zlib.decompressobj().decompress(unseal(key, payload, kind), _MAX_DOCUMENT_BYTES))
        )
    except (SealError, zlib.error, RecursionError, TypeError, ValueError):
        return None


def sign_payload(station_keys: NodeKeys, body: bytes) -> bytes:
    return station_keys.signer.sign(body) + body


def verify_payload(signing_key: str, payload: bytes) -> bytes:
    """Return the signed body of `payload`, or b"" if its signature does not match `signing_key`."""
    signature, body = payload[:_SIGNATURE_BYTES], payload[_SIGNATURE_BYTES:]
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(signing_key)).verify(signature, body)
    except InvalidSignature:
        return b""
    return body


def open_station_message(signing_key: str, site_key: bytes, topic: str, payload: bytes) -> Document | None:
    """Return the document that the station signed for `topic`, or None.

    Every door has `site_key`, so only the signature proves that the station wrote the document.
    """
    return unseal_document(site_key, get_topic_label(topic), verify_payload(signing_key, payload))


def get_topic_label(topic: str) -> str:
    """Return the encryption label of a station's `topic`, which does not depend on the prefix setting."""
    return topic.rpartition("/station/")[2]
