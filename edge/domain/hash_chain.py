"""The audit log's hash chain and its signed head, used by both the door and the auditor.

An event's hash is the SHA-256 of the previous hash, in hex, followed by the event's other fields as a compact
JSON array. Every commit signs the head, which records both ends of the chain, with the door's Ed25519 key.
"""

import json
from collections.abc import Container, Iterable, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from edge.domain.events import LOG_BROKEN, StoredEvent
from edge.errors import CorruptDataError

GENESIS_HASH = "0" * 64
_TYPE_INDEX = StoredEvent._fields.index("type")
_encode_canonical_json = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=repr).encode


class TamperingError(CorruptDataError):
    """The log fails hash chain or signature verification."""


class ChainPosition(NamedTuple):
    """The sequence number and hash of one event in the chain."""

    seq: int
    hash: str


class Head(NamedTuple):
    """The signed endpoints of the log.

    `base_seq` and `base_hash` identify the last pruned event, and are initially 0 and GENESIS_HASH. `seq` and
    `hash` identify the newest event, and `stretch` is the current log segment. `key` is the door's public
    key. `key` and `signature` are in hex.
    """

    base_seq: int
    base_hash: str
    seq: int
    hash: str
    stretch: str
    key: str
    signature: str

    @property
    def base(self) -> ChainPosition:
        return ChainPosition(self.base_seq, self.base_hash)

    @property
    def tip(self) -> ChainPosition:
        return ChainPosition(self.seq, self.hash)

    def _build_signed_message(self) -> bytes:
        return b"handgate head 1" + _encode_canonical_json(self[:-1]).encode()

    def is_signed_by(self, public_key: str) -> bool:
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        try:
            verifier = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
            verifier.verify(bytes.fromhex(self.signature), self._build_signed_message())
        except (InvalidSignature, TypeError, ValueError):
            return False
        return True

    def require_signed_by(self, public_key: str) -> None:
        if not self.is_signed_by(public_key):
            raise TamperingError("the head of the log is not signed with the door's key")

    def require_seq_range(self, first_seq: int, last_seq: int) -> None:
        """Raise TamperingError unless the stored events start after `base_seq` and end at `seq`.

        `first_seq` and `last_seq` are the sequence numbers of the first and last stored events.
        """
        if last_seq < self.seq:
            raise TamperingError(
                f"the log is truncated: it ends at event {last_seq}, but its signed head is event {self.seq}"
            )
        if last_seq > self.seq or first_seq <= self.base_seq:
            raise TamperingError(
                f"event {last_seq if last_seq > self.seq else first_seq} was inserted: it is not signed"
            )

    def require_tip(self, position: ChainPosition) -> None:
        if position != self.tip:
            raise TamperingError(f"the events up to {position.seq} do not lead to the signed head of the log")


class Signer:
    """A signer of log heads with the door's Ed25519 private key. `public_key` is in hex."""

    def __init__(self, secret: bytes) -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        self._private_key = Ed25519PrivateKey.from_private_bytes(secret)
        self.public_key = self._private_key.public_key().public_bytes_raw().hex()

    def sign(self, base: ChainPosition, tip: ChainPosition, log_segment: str) -> Head:
        head = Head(*base, *tip, log_segment, self.public_key, "")
        return head._replace(signature=self._private_key.sign(head._build_signed_message()).hex())


def compute_event_hash(previous_hash: str, fields: Sequence[Any]) -> str:
    """Return the hex SHA-256 of `previous_hash` and `fields`, the event's columns other than its hash."""
    return sha256((previous_hash + _encode_canonical_json(fields)).encode()).hexdigest()


def is_hash_valid(previous_hash: str | None, row: Sequence[Any]) -> bool:
    """Return whether the hash in `row` is correct. If `previous_hash` is None (unknown), return True."""
    return previous_hash is None or compute_event_hash(str(previous_hash), row[:-1]) == row[-1]


def verify_chain(
    start: ChainPosition,
    rows: Iterable[Sequence[Any]],
    break_seqs: list[int],
    exempt_seqs: Container[int] = (),
) -> ChainPosition:
    """Verify that `rows` continue the chain from `start`, and return the last position.

    Raise TamperingError at the first missing or altered event. Append to `break_seqs` the sequence number of
    each LOG_BROKEN event, in which the door reported that its own log had been altered. Hashes of events in
    `exempt_seqs` are not checked, so the chain authenticates neither those events nor any earlier ones.
    """
    seq, previous_hash = start
    for row in rows:
        seq += 1
        if row[0] != seq:
            raise TamperingError(f"event {seq} is missing: the next one is {row[0]}")
        previous_hash = row[-1] if seq in exempt_seqs else compute_event_hash(previous_hash, row[:-1])
        if row[-1] != previous_hash:
            raise TamperingError(f"event {seq} was edited, inserted or moved")
        if row[_TYPE_INDEX] == LOG_BROKEN:
            break_seqs.append(seq)
    return ChainPosition(seq, previous_hash)
