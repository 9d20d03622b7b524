"""Rendering of a new, commented settings file, and comment-preserving updates to an existing one."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import tomlkit

from edge.domain.settings.integrity import END_MARKER, END_MARKER_NOTICE, TITLE_LINE
from edge.domain.settings.parser import FORMAT_VERSION, validate_settings
from edge.domain.settings.section import Section

_FILE_HEADER = f"{TITLE_LINE}\n{END_MARKER_NOTICE}\nformat = {FORMAT_VERSION}\n"


def _format_comment(text: str | None) -> list[str]:
    return textwrap.wrap(text or "", 100, initial_indent="# ", subsequent_indent="# ")


def _render_section(section: Section, prefix: str) -> Iterator[str]:
    values = section.model_dump(mode="json")
    fields = type(section).model_fields
    table_names = [name for name in fields if isinstance(getattr(section, name), Section)]
    for name in (name for name in fields if name not in table_names):
        yield from _format_comment(fields[name].description)
        yield f"# {name} =" if values[name] is None else f"{name} = {tomlkit.item(values[name]).as_string()}"
        yield ""
    for name in table_names:
        yield from _format_comment(fields[name].description)
        yield f"[{prefix}{name}]"
        yield from _render_section(getattr(section, name), f"{prefix}{name}.")


def update_settings_text(text: str, settings: Mapping[str, object]) -> str:
    """Return `text` with `settings` (by dotted key) applied. None removes a key, restoring its default."""
    body = text.removesuffix(f"{END_MARKER}\n")
    document = tomlkit.parse(body)
    for key, value in settings.items():
        *table_names, name = key.split(".")
        table: Any = document
        for table_name in table_names:
            table = table.setdefault(table_name, tomlkit.table())
        if value is None:
            table.pop(name, None)
        else:
            table[name] = value
    return document.as_string() + text[len(body) :]


def append_end_marker(text: str) -> str:
    """Return `text` with END_MARKER as its last line, which allows truncation to be detected."""
    return text if text.rstrip().endswith(END_MARKER) else f"{text.rstrip()}\n\n{END_MARKER}\n"


def render_settings(settings: Mapping[str, object]) -> str:
    """Render a complete file with `settings` (by dotted key) and the default of every other setting."""
    config = validate_settings(tomlkit.parse(update_settings_text("", settings)).unwrap(), "settings")
    return append_end_marker("\n".join([_FILE_HEADER, *_render_section(config, "")]))
