"""Envelope encryption of templates, and keyed hashing of codes.

The template key encrypts a separate key for each hand, and the HMAC key for codes. Rotation therefore
re-encrypts only one key per hand, and erasing a hand's key makes its template unrecoverable.
"""

import hmac
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from edge.store.database import Database
from edge.store.keys import TEMPLATE_KEY_KIND, CorruptKeyError, KeyStore

_CODE_KEY_LABEL = "the code key"

# (hand id, person id, template format, sealed hand key, input) -> output
HandCipher = Callable[[str, str, int, bytes, bytes], bytes]


def _build_label(hand_id: str, person_id: str, template_format: int) -> str:
    return f"hand {hand_id} of person {person_id}, format {template_format}"


class Vault:
    """The roster's encryption and hashing keys.

    Call the methods inside a transaction, so that keys and ciphertexts are read from one snapshot.
    """

    def __init__(self, db: Database, load_keys: Callable[[], KeyStore]) -> None:
        self._db = db
        self._load_keys = load_keys
        self._verified_key = b""

    @cached_property
    def keys(self) -> KeyStore:
        return self._load_keys()

    def get_template_key(self) -> bytes:
        """Return the template key. Raise `CorruptKeyError` if it cannot decrypt the code key.

        The check prevents encrypting with a wrong key, and reporting valid templates as corrupt.
        """
        if (key := self._read_unverified_key()) != self._verified_key:
            self.get_code_key()
            self._verified_key = key
        return key

    def _read_unverified_key(self) -> bytes:
        return self.keys.read(self._db.get_meta("template_key"))

    def seal_hand(
        self, hand_id: str, person_id: str, template_format: int, template: bytes
    ) -> tuple[bytes, bytes]:
        """Encrypt `template` with a new hand key, and return (sealed hand key, sealed template)."""
        from edge.store.cipher import generate_key, seal

        key, label = generate_key(), _build_label(hand_id, person_id, template_format)
        return seal(self.get_template_key(), key, label), seal(key, template, label)

    def make_hand_sealer(self, label_prefix: str) -> HandCipher:
        """Return a function that encrypts data derived from a hand's template with that hand's key.

        Destroying the hand's key then makes both the template and the derived data unrecoverable.
        """
        from edge.store.cipher import seal, unseal

        template_key = self.get_template_key()

        def seal_derived_data(
            hand_id: str, person_id: str, template_format: int, sealed_key: bytes, plaintext: bytes
        ) -> bytes:
            label = _build_label(hand_id, person_id, template_format)
            return seal(unseal(template_key, sealed_key, label), plaintext, label_prefix + label)

        return seal_derived_data

    def make_hand_unsealer(self, label_prefix: str = "") -> HandCipher:
        """Return a function that decrypts a template, or `make_hand_sealer` output with `label_prefix`.

        The function returns empty bytes if decryption fails.
        """
        from edge.store.cipher import SealError, unseal

        template_key = self.get_template_key()

        def unseal_hand_data(
            hand_id: str, person_id: str, template_format: int, sealed_key: bytes, ciphertext: bytes
        ) -> bytes:
            label = _build_label(hand_id, person_id, template_format)
            with suppress(SealError, TypeError):
                return unseal(unseal(template_key, sealed_key, label), ciphertext, label_prefix + label)
            return b""

        return unseal_hand_data

    def get_code_key(self) -> bytes:
        from edge.store.cipher import SealError, unseal

        try:
            return unseal(
                self._read_unverified_key(), bytes.fromhex(self._db.get_meta("code_key")), _CODE_KEY_LABEL
            )
        except SealError:
            raise CorruptKeyError(self.keys.get_path(self._db.get_meta("template_key"))) from None

    def set_code_key(self, key: bytes) -> None:
        """Store `key` as the HMAC key for codes. Codes hashed with a different key no longer match."""
        from edge.store.cipher import seal

        self._db.set_meta("code_key", seal(self._read_unverified_key(), key, _CODE_KEY_LABEL).hex())

    def hash_code(self, code: str) -> str:
        return self.make_code_hasher()(code)

    def make_code_hasher(self) -> Callable[[str], str]:
        key = self.get_code_key()
        return lambda code: hmac.digest(key, code.encode(errors="replace"), "sha256").hex()

    def create_keys(self) -> None:
        """Generate the template key and the code key of a new roster."""
        from edge.store.cipher import generate_key

        self._db.set_meta("template_key", self.keys.add_key(TEMPLATE_KEY_KIND))
        self.set_code_key(generate_key())

    def rotate_template_key(self) -> None:
        """Re-encrypt the hand keys and the code key with a new template key.

        The old key is listed in `retired_keys`, and `erase_deleted_data` destroys it after the commit.
        """
        from edge.store.cipher import SealError, seal, unseal

        old_key, code_key = self.get_template_key(), self.get_code_key()
        self._db.set_meta(
            "retired_keys", [*(self._db.get_meta("retired_keys") or []), self._db.get_meta("template_key")]
        )
        self._db.set_meta("template_key", self.keys.add_key(TEMPLATE_KEY_KIND))
        self.set_code_key(code_key)
        rotated_key = self.get_template_key()
        hand_rows = self._db.fetch_all("SELECT id, person, format, sealed_key FROM hands")
        for hand_id, person_id, template_format, sealed_key in hand_rows:
            label = _build_label(hand_id, person_id, template_format)
            with suppress(SealError):  # A corrupt hand key is left unchanged.
                resealed_key = seal(rotated_key, unseal(old_key, sealed_key, label), label)
                self._db.execute("UPDATE hands SET sealed_key = ? WHERE id = ?", [resealed_key, hand_id])
