"""Reads and clears the retained messages that a station of release 0.1.0 or commit a0f3761 published."""

import json
from hashlib import sha256

from edge.domain import fields
from edge.domain.changes import Record
from edge.domain.legacy.rosters import LegacyRoster
from edge.domain.people import Document
from edge.store.cipher import SealError, unseal
from edge.store.roster.roster import Roster
from edge.transport.mqtt.connection import MqttConnection
from edge.transport.replication.membership_message import CONTENTS_LABEL, MembershipMessage
from edge.transport.replication.station_recovery import recover_records
from edge.transport.replication.wire import ReplicationTopics

_HEX_DIGITS = "0123456789abcdef"
_BUCKET_PEOPLE = 200  # Keeps each response below the 1,000 messages that Mosquitto queues for a client.


def recover_legacy_messages(
    roster: Roster,
    connection: MqttConnection,
    topics: ReplicationTopics,
    manifest: MembershipMessage,
    site_key: bytes,
) -> bool:
    """Merge `manifest` and the records that it lists, and clear those records from the broker.

    Return False if the roster cannot be written, in which case the caller must retry.
    """
    contents = json.loads(unseal(site_key, manifest.sealed_contents, CONTENTS_LABEL))
    # Release 0.1.0 published no versions, so its values outrank none in the roster.
    versions = LegacyRoster.from_json(contents.get("stamps") or {"known": {}, "kept": []}, is_follower=False)
    rules = [
        (kind, name, rule)
        for kind, named_rules in contents["rules"].items()
        for name, rule in named_rules.items()
    ]
    rules += [(fields.DOOR_RULE_KIND, key, {"name": name}) for key, name in contents["doors"].items()]
    rules += [(fields.DOOR_RULE_KIND, key, {"removed": True}) for key in manifest.removed_doors]
    if (lockdown := contents.get("lockdown")) and any(lockdown.values()):
        rules.append(("mode", "site_lockdown", lockdown))
    records: dict[str, Record] = dict(versions.convert_rules(rules))
    del records[fields.LOCAL_RULES]
    # The manifest's stamps do not cover its doors, so a door that it omits may still be a member.
    records[fields.DOOR_RULES] = {
        field: door
        for field, door in records[fields.DOOR_RULES].items()
        if door.has_data and field != fields.BASELINE
    }
    records |= {id: versions.convert_suspension(id) for id in contents["suspended"]}
    records |= {id: versions.convert_erasure(id) for id in contents["erased"]}
    if not recover_records(roster, records):
        return False
    buckets, digests = (
        [first + second for first in _HEX_DIGITS for second in _HEX_DIGITS],
        set(contents["people"].values()),
    )
    step = max(1, len(buckets) * _BUCKET_PEOPLE // (len(digests) + 1))
    for start in range(0, len(buckets), step):
        filters = [f"{topics.root}/station/records/{bucket}/+" for bucket in buckets[start : start + step]]
        payloads = dict(connection.fetch_retained(filters))
        people = filter(None, (_read_person(site_key, payload, digests) for payload in payloads.values()))
        if not recover_records(
            roster, {person["id"]: versions.convert_exported_person(person) for person in people}
        ):
            return False
        for topic in payloads:
            connection.publish(topic, b"", retain=True)
    return True


def _read_person(site_key: bytes, payload: bytes, signed_digests: set[str]) -> Document | None:
    try:
        content = unseal(site_key, payload, "record")
    except SealError:
        return None
    return dict(json.loads(content)) if sha256(content).hexdigest()[:40] in signed_digests else None
