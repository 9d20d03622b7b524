"""The key pairs of a node (a station or follower), and the pairing codes that carry public keys.

An installer copies the pairing codes between the station and each follower.
"""

import base64
import hmac
import re
from functools import cached_property
from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from edge.domain.settings.door import DOOR_NAME_PATTERN
from edge.errors import InputError

_CHECKSUM_BYTES = 3


class NodeKeys:
    """Ed25519 and X25519 key pairs, derived from one secret that key rotation does not change.

    `signing_key` (Ed25519) and `public_key` (X25519) are the public keys, in hexadecimal.
    """

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self.signer = Ed25519PrivateKey.from_private_bytes(self._derive_key("signing"))
        self._exchange_key = X25519PrivateKey.from_private_bytes(self._derive_key("agreeing"))
        self.signing_key = self.signer.public_key().public_bytes_raw().hex()
        self.public_key = self._exchange_key.public_key().public_bytes_raw().hex()

    def _derive_key(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, f"handgate {purpose}".encode(), "sha256")

    def derive_pair_key(self, peer_key: str) -> bytes:
        """Return the symmetric key that this node shares with the owner of the public key `peer_key`."""
        shared_secret = self._exchange_key.exchange(
            X25519PublicKey.from_public_bytes(bytes.fromhex(peer_key))
        )
        return hmac.digest(shared_secret, " ".join(sorted([self.public_key, peer_key])).encode(), "sha256")

    @cached_property
    def tag_key(self) -> bytes:
        """The key with which a station recognises its own changes when a follower returns them."""
        return self._derive_key("change tags")

    def derive_site_key(self, removed_doors: frozenset[str]) -> bytes:
        """Return the site key, which encrypts the retained messages.

        The key is derived from `removed_doors`, so removing a door rotates the key.
        """
        return self._derive_key(" ".join(["site key without", *sorted(removed_doors)]))


def _compute_checksum(name: str, key_bytes: bytes) -> bytes:
    return sha256(name.encode() + key_bytes).digest()[:_CHECKSUM_BYTES]


def encode_pairing_code(name: str, *keys: str) -> str:
    """Return a pairing code, `NAME:BASE32`, of the public `keys` and a checksum. The code is not secret."""
    key_bytes = bytes.fromhex("".join(keys))
    base32_text = base64.b32encode(key_bytes + _compute_checksum(name, key_bytes)).decode()
    return f"{name}:{base32_text.rstrip('=').lower()}"


def parse_pairing_code(input_text: str, key_count: int, command: str) -> tuple[str, list[str]]:
    """Return the node name and the `key_count` public keys in `input_text`.

    Raise `InputError` if `input_text` is not a valid pairing code. The error message names `command`, the
    `handgate doors` subcommand that prints the code.
    """
    name, _, base32_text = "".join(input_text.lower().split()).partition(":")
    try:
        payload = base64.b32decode(base32_text.upper() + "=" * (-len(base32_text) % 8))
    except ValueError:
        payload = b""
    key_bytes, checksum = payload[:-_CHECKSUM_BYTES], payload[-_CHECKSUM_BYTES:]
    if (
        not re.fullmatch(DOOR_NAME_PATTERN, name)
        or len(key_bytes) != 32 * key_count
        or checksum != _compute_checksum(name, key_bytes)
    ):
        raise InputError(f"that is not a code from `handgate doors {command}`: copy the whole of it again")
    return name, [key_bytes[start : start + 32].hex() for start in range(0, len(key_bytes), 32)]
