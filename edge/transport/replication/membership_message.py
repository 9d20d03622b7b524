"""The station's signed membership message, which gives each follower the site key."""

import json
from base64 import b64decode, b64encode
from dataclasses import dataclass

from edge.domain.people import Document
from edge.store.cipher import seal, unseal
from edge.transport.replication.node_keys import NodeKeys
from edge.transport.replication.wire import seal_document, sign_payload, verify_payload

FORMAT_VERSION = 2  # Format 1, of commit a0f3761, has the same envelope and listed the whole roster.
CONTENTS_LABEL, _SITE_KEY_LABEL = "head", "the site key"


@dataclass(frozen=True)
class MembershipMessage:
    """A verified message. `payload` is the whole of it.

    `removed_doors` are public keys, and determine the site key. `sealed_keys` has the site key, encrypted for
    each follower, by the follower's public key. `sealed_contents` is encrypted with the site key.
    """

    payload: bytes
    format: int
    removed_doors: frozenset[str]
    sealed_keys: dict[str, str]
    sealed_contents: bytes

    def unseal_site_key(self, door_keys: NodeKeys, station_key: str) -> bytes:
        """Decrypt the site key with a follower's `door_keys` and the station's public `station_key`."""
        sealed_key = bytes.fromhex(self.sealed_keys[door_keys.public_key])
        return unseal(door_keys.derive_pair_key(station_key), sealed_key, _SITE_KEY_LABEL)


def build_membership_payload(
    station_keys: NodeKeys, door_keys: list[str], removed_doors: frozenset[str], contents: Document
) -> bytes:
    """Return the message that gives `contents` to the followers whose public keys are `door_keys`."""
    site_key = station_keys.derive_site_key(removed_doors)
    message = {
        "format": FORMAT_VERSION,
        "removed": sorted(removed_doors),
        "keys": {
            key: seal(station_keys.derive_pair_key(key), site_key, _SITE_KEY_LABEL).hex() for key in door_keys
        },
        "contents": b64encode(seal_document(site_key, CONTENTS_LABEL, contents)).decode(),
    }
    return sign_payload(station_keys, json.dumps(message).encode())


def verify_membership(signing_key: str, payload: bytes) -> MembershipMessage | None:
    """Parse `payload`, or return None unless it is a membership message signed with `signing_key`."""
    try:
        message = json.loads(verify_payload(signing_key, payload))
    except ValueError:  # Unsigned, or another of the station's messages.
        return None
    return MembershipMessage(
        payload,
        message["format"],
        frozenset(message["removed"]),
        message["keys"],
        b64decode(message["contents"]),
    )
