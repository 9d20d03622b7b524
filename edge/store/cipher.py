"""Authenticated encryption with ChaCha20-Poly1305, chosen because a Pi 4 has no AES instructions."""

import secrets

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from edge.errors import CorruptDataError

KEY_BYTES = 32
_NONCE_BYTES = 12


class SealError(CorruptDataError):
    """Decryption failed: the key or the label is wrong, or the ciphertext was altered."""


def generate_key() -> bytes:
    return secrets.token_bytes(KEY_BYTES)


def seal(key: bytes, plaintext: bytes, label: str) -> bytes:
    """Encrypt `plaintext` with `key`, and return the nonce followed by the ciphertext.

    `label` is authenticated as associated data, so that one sealed value cannot be substituted for another.
    """
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce + ChaCha20Poly1305(key).encrypt(nonce, plaintext, label.encode())


def unseal(key: bytes, ciphertext: bytes, label: str) -> bytes:
    try:
        return ChaCha20Poly1305(key).decrypt(
            ciphertext[:_NONCE_BYTES], ciphertext[_NONCE_BYTES:], label.encode()
        )
    except (InvalidTag, ValueError):
        raise SealError(f"cannot decrypt {label}: the ciphertext is corrupt, or the key is wrong") from None
