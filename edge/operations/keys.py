"""The site's secrets: the template key, the access panel's key and the broker's password."""

import re
from itertools import pairwise
from secrets import token_bytes

from edge.errors import InputError
from edge.site import Site
from edge.site.clone_detection import record_host
from edge.store.secrets import OSDP_KEY_BYTES, write_mqtt_password, write_osdp_key


def rotate_template_key(site: Site, actor: str) -> None:
    with site.roster.change(actor) as change:
        change.rotate_key()


def set_osdp_key(site: Site, actor: str, key_text: str | None) -> bytes:
    """Store and return the OSDP secure channel key in `key_text`, or a random key if `key_text` is None."""
    key = token_bytes(OSDP_KEY_BYTES) if key_text is None else _parse_osdp_key(key_text)
    site.audit.append("osdp_key_set", actor=actor)
    write_osdp_key(site.keys, key)
    return key


def set_mqtt_password(site: Site, actor: str, password: str) -> None:
    write_mqtt_password(site.keys, password)
    site.audit.append("mqtt_password_set", actor=actor)


def claim_door_identity(site: Site, actor: str) -> None:
    """Allow `site`, which was moved from another host, to use the broker and the backup directory."""
    site.audit.append("mqtt_claimed", actor=actor)
    record_host(site.paths, site.audit.db, site.config.door.name)


def _parse_osdp_key(key_text: str) -> bytes:
    """Parse the hexadecimal `key_text`, rejecting weak keys. No error message contains the key."""
    digits = re.sub(r"0x|[\s:,-]", "", key_text.lower())
    if not re.fullmatch("[0-9a-f]{32}", digits):
        raise InputError("a secure channel key is 32 hexadecimal digits")
    key = bytes.fromhex(digits)
    # Reject a constant step between bytes. That includes OSDP's default key, SCBK-D: 0x30, 0x31, ...
    if len({(next_byte - previous_byte) % 256 for previous_byte, next_byte in pairwise(key)}) == 1:
        raise InputError("the key is easy to guess, because its bytes repeat or count: choose another")
    return key
