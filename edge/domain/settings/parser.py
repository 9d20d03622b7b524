"""Parsing and validation of the settings file."""

import json
import tomllib
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from edge.domain.settings.model import Config
from edge.errors import SettingsError

FORMAT_VERSION = 1
MAX_DOTS_PER_LINE = 200


def parse_settings(text: str, source: object) -> Config:
    """Parse the TOML `text`. Raise SettingsError, with `source` naming the file, if it is invalid."""
    try:
        return _parse_toml(text, source)
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{source} is not valid TOML: {error}") from None
    except RecursionError:
        raise SettingsError(f"{source} has brackets or tables nested too deeply") from None
    except ValueError:  # An integer exceeds sys.get_int_max_str_digits().
        raise SettingsError(f"{source} has a number with too many digits") from None


def _parse_toml(text: str, source: object) -> Config:
    for line_number, line in enumerate(text.split("\n"), 1):
        # tomllib's memory grows with the square of a dotted key's length.
        if line.count(".") > MAX_DOTS_PER_LINE and not line.startswith("#"):
            raise SettingsError(f"{source}: line {line_number} has more than {MAX_DOTS_PER_LINE} dots")
    tables = tomllib.loads(text)
    # Require the format key, or an accidentally emptied file would select the default pins and polarity.
    if tables.pop("format", None) != FORMAT_VERSION:
        raise SettingsError(f"{source} must have the line `format = {FORMAT_VERSION}` above its first table")
    return validate_settings(tables, source)


def validate_settings(tables: Mapping[str, Any], source: object) -> Config:
    """Validate `tables` in strict mode, so that neither `true` nor "1.000" is coerced to a number.

    `source` is the prefix of the `SettingsError` message.
    """
    try:
        return Config.model_validate_json(json.dumps(tables, default=str), strict=True)
    except ValidationError as error:
        raise SettingsError(f"{source}: {_format_validation_error(error.errors()[0])}") from None


def _format_validation_error(error: Mapping[str, Any]) -> str:
    key = ".".join(map(str, error["loc"]))[:80]
    if error["type"] == "json_invalid":
        return f"a value cannot be read: {error['ctx']['error'].partition(' at line')[0]}"
    if error["type"] == "extra_forbidden":
        return f"{key} is not a setting: check its spelling, its case and the table it is under"
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}"
    return f"{key} = {json.dumps(error['input'], ensure_ascii=False)[:80]}: {error['msg']}"


def flatten_tables(tables: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested `tables` into a dictionary with dotted keys, such as `door.name`.

    `prefix` is prepended to every key.
    """
    values: dict[str, Any] = {}
    for key, value in tables.items():
        values |= (
            flatten_tables(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return values
