"""Readers and shared assertions for the data archives of earlier releases."""

import json
import subprocess

from edge.formats.images import read_image
from edge.store import secrets
from tests.support.audit_server import run_audit_server
from tests.support.storage import execute_sql, run_cli

PASSPHRASE = {"HANDGATE_PASSPHRASE": "a passphrase for tests"}


def extract_archive(archive, directory):
    subprocess.run(["tar", "-xf", archive, "-C", directory, "--no-same-owner"], check=True)
    return directory


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def read_hand(stored, name):
    directory = stored / "pictures"
    return {light: read_image(directory / f"{name}-{light}.jpg", light) for light in ("blue", "white")}


def is_subset(old, new):
    """Return whether the JSON value `new` equals `old`, except that its objects may have additional keys."""
    if isinstance(old, dict):
        return all(key in new and is_subset(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_subset, old, new))
    return old == new


def assert_settings_and_secrets(site):
    door = site.config.door
    assert (door.name, door.time_zone, door.unlock_seconds) == ("front", "Europe/Berlin", 0.5)
    assert secrets.read_osdp_key(site.keys).hex() == "5f0c9a71e3b8d24466a1c07e9b35f812"
    assert secrets.read_mqtt_password(site.keys) == "the broker's password"


def assert_pull_resumes(site_path, auditor_file, token):
    """Pull with the stored `token`, and check that exactly the door's new events were appended."""
    query = "SELECT seq, log.name FROM log JOIN doors ON doors.id = door_id WHERE key = ? ORDER BY seq"
    initial_count = len(execute_sql(auditor_file, query, [token["door_key"]]))
    initial_findings = execute_sql(auditor_file, "SELECT * FROM findings")
    with run_audit_server(site_path, "another") as door:
        door.token, door.fingerprint = token["token"], token["fingerprint"]
        [result] = door.pull(auditor_file, "--door-key", token["door_key"], "--json").rows
    events = run_cli(site_path, "audit", "export", "--format", "jsonl", "--door", "front").rows
    assert 0 < result["new_events"] == len(events) - initial_count < len(events)
    assert execute_sql(auditor_file, query, [token["door_key"]]) == [
        (row["seq"], row["name"]) for row in events
    ]
    assert execute_sql(auditor_file, "SELECT * FROM findings") == initial_findings
