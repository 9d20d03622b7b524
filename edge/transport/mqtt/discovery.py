"""Home Assistant discovery messages for a door. All entities are read-only: none has a command topic."""

import json
from collections.abc import Collection
from typing import Any

# Each value is (display name, device class, template expression for the ON state).
_SENSORS = {
    "lock": ("Lock", "lock", "value_json.relay == 'unlocked'"),
    "door": ("Door", "door", "value_json.inputs.door"),
    "fire": ("Fire input", "safety", "value_json.inputs.fire"),
    "tamper": ("Tamper", "tamper", "value_json.inputs.tamper"),
    "alarm": ("Alarm", "problem", "value_json.alarms"),
    "fault": ("Fault", "problem", "value_json.faults"),
    "lockdown": ("Lockdown", None, "value_json.lockdown"),
}
_INPUT_SENSORS = {"door", "fire", "tamper"}
DISCOVERY_PREFIX = "homeassistant"
ACCESS_TYPES = ("granted", "denied")


def build_discovery_messages(
    topic_root: str, door_name: str, inputs: Collection[str], has_lock: bool
) -> dict[str, str]:
    """Return the retained discovery payloads, by topic, for the door `door_name` under `topic_root`.

    An empty payload removes each input sensor that is not in `inputs`, and the lock sensor if `has_lock` is
    false.
    """
    node_id = topic_root.replace("/", "_")
    absent_sensors = _INPUT_SENSORS.difference(inputs) | (set() if has_lock else {"lock"})

    def build_entity(
        component: str, key: str, name: str, topic: str = "state", **extra_fields: Any
    ) -> dict[str, str]:
        config = {
            "name": name,
            "unique_id": f"{node_id}_{key}",
            "state_topic": f"{topic_root}/{topic}",
            "availability_topic": f"{topic_root}/availability",
            "device": {"identifiers": [node_id], "name": f"Door {door_name}", "model": "handgate"},
            **{field: value for field, value in extra_fields.items() if value},
        }
        config_topic = f"{DISCOVERY_PREFIX}/{component}/{node_id}/{key}/config"
        return {config_topic: "" if key in absent_sensors else json.dumps(config)}

    messages = build_entity("sensor", "state", "State", value_template="{{ value_json.state }}")
    messages |= build_entity("event", "access", "Access", "access", event_types=ACCESS_TYPES)
    for key, (name, device_class, condition) in _SENSORS.items():
        template = f"{{{{ 'ON' if {condition} else 'OFF' }}}}"
        messages |= build_entity(
            "binary_sensor", key, name, device_class=device_class, value_template=template
        )
    return messages
