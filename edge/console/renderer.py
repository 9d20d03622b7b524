"""The Jinja environment, with autoescaping and the templates' globals and filters."""

import math
import zlib
from datetime import date
from functools import cache
from typing import Any

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from edge.console import alarms, events, health_messages, messages
from edge.console.dates import format_datetime, format_duration, is_iso_date
from edge.console.event_labels import EVENT_CATEGORIES
from edge.domain.text import join_door_names
from edge.transport.console.protocol import MAX_UPLOAD_BYTES


def compute_axis_max(values: list[int]) -> int:
    """Return a round, even upper limit for a chart's axis that is at least the largest of `values`."""
    max_value = max([*values, 2])
    step = max(2, 10 ** int(math.log10(max_value)) // 5)
    return int(math.ceil(max_value / step) * step)


@cache
def render_icon(name: str) -> Markup:
    """Return the SVG element for the symbol `name` in icons.svg.

    This is a filter rather than a macro because Jinja evaluates a filter on a constant at compile time.
    """
    template = '<svg class="icon" aria-hidden="true"><use href="/static/icons.svg#{}"></use></svg>'
    return Markup(template).format(name)


def compute_form_id(path: str, hidden_fields: dict[str, Any]) -> str:
    """Return an element id that is stable across refreshes, so that a form is never morphed into another."""
    return f"form-{zlib.crc32(ascii([path, hidden_fields]).encode()):x}"


@pass_context
def get_group_name(context: Context, key: str) -> str:
    return str(context["layout"]["group_names"].get(key, key))


class _JsonEnvironment(Environment):
    """An environment in which `value.name` tries a dict's keys before its attributes.

    Jinja's default order raises and catches `AttributeError` for every key, and lets a method such as
    `dict.copy` hide the key of the same name.
    """

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


_environment = _JsonEnvironment(
    loader=PackageLoader("edge.console"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals |= {
    "messages": messages,
    "health_messages": health_messages,
    "compute_form_id": compute_form_id,
    "describe_event": events.describe_event,
    "describe_right": events.describe_right,
    "event_categories": EVENT_CATEGORIES,
    "max_upload_bytes": MAX_UPLOAD_BYTES,
}
_environment.filters |= {
    "format_datetime": format_datetime,
    "format_duration": format_duration,
    "compute_axis_max": compute_axis_max,
    "format_message": messages.format_message,
    "get_alarm_text": alarms.get_alarm_text,
    "summarise_alarms": alarms.summarise_alarms,
    "format_seen_alarms": alarms.format_seen_alarms,
    "join_door_names": join_door_names,
    "format_factors": messages.format_factors,
    "icon": render_icon,
    "group_name": get_group_name,
    "to_hex": lambda text: text.encode().hex(),
    "to_options": lambda names: [(name, name) for name in names],
    "format_number": "{:,}".format,
    "format_date": lambda text, date_format: date.fromisoformat(text).strftime(date_format),
}
_environment.tests["iso_date"] = is_iso_date


def compile_templates() -> None:
    """Compile every template now, so that compilation does not delay the first request for a page."""
    for name in _environment.list_templates():
        _environment.get_template(name)


def render_template(template_name: str, values: dict[str, Any], status: int = 200) -> HTMLResponse:
    html = _environment.get_template(template_name).render(values)
    return HTMLResponse(html.encode(errors="replace"), status)
