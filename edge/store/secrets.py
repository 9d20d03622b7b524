"""Storage of the OSDP secure channel key and the MQTT password in the key directory."""

from edge.errors import InputError
from edge.store.keys import CorruptKeyError, KeyFileError, KeyStore

OSDP_KEY_BYTES = 16
_OSDP_KEY_FILE, _MQTT_PASSWORD_FILE = "osdp.secret", "mqtt.secret"


def _read_secret(keys: KeyStore, file_name: str, command: str) -> bytes:
    if not (path := keys.directory / file_name).exists():
        raise KeyFileError(f"{path} is missing: run `handgate {command}`")
    try:
        return keys.read_file(path)
    except CorruptKeyError as error:
        raise KeyFileError(f"{error}, or set it again with `handgate {command}`") from None


def read_osdp_key(keys: KeyStore) -> bytes:
    if len(key := _read_secret(keys, _OSDP_KEY_FILE, "osdp key")) != OSDP_KEY_BYTES:
        raise KeyFileError(
            f"the secure channel key is corrupt ({len(key)} bytes, expected {OSDP_KEY_BYTES}): "
            "run `handgate osdp key`"
        )
    return key


def write_osdp_key(keys: KeyStore, key: bytes) -> None:
    keys.write_file(keys.directory / _OSDP_KEY_FILE, key)


def read_mqtt_password(keys: KeyStore) -> str:
    return _read_secret(keys, _MQTT_PASSWORD_FILE, "mqtt password").decode(errors="replace")


def write_mqtt_password(keys: KeyStore, input_text: str) -> None:
    if not (password := input_text.rstrip("\r\n")):
        raise InputError("the password is empty")
    if not password.isprintable():
        raise InputError("the password contains a control character, or is not UTF-8 text")
    keys.write_file(keys.directory / _MQTT_PASSWORD_FILE, password.encode())
