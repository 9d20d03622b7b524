"""Returns to a station the changes that it had published, and has lost in a restore or a rollback."""

import hmac
from base64 import b64encode
from collections.abc import Mapping
from hashlib import blake2b

from edge.domain import fields
from edge.domain.changes import UNKNOWN, Change, Record, get_strictness, serialise_change
from edge.domain.events import STATION_ACTOR
from edge.domain.versions import ZERO_VERSION, Version
from edge.store.roster.roster import Roster
from edge.store.roster.transaction import RosterTransaction
from edge.transport.replication.merging import RecordsBySubject, merge_received

# The roster's highest version when a follower last confirmed that it had the same checksum.
CONFIRMED_VERSION_META_KEY = "confirmed_version"
_TAG_BYTES = 9  # A forger gets one guess for each change that it sends.


def compute_tag(tag_key: bytes, subject: str, change: Change) -> str:
    return b64encode(
        blake2b(serialise_change(subject, change), key=tag_key, digest_size=_TAG_BYTES).digest()
    ).decode()


def add_tags(tag_key: bytes, records: RecordsBySubject) -> dict[str, Record]:
    return {
        subject: {
            field: Change(*change[:3], compute_tag(tag_key, subject, change))
            for field, change in record.items()
        }
        for subject, record in records.items()
    }


def filter_valid_tags(tag_key: bytes, records: RecordsBySubject) -> dict[str, Record]:
    """Return the changes in `records` that `add_tags` tagged with `tag_key`."""
    return {
        subject: {
            field: change
            for field, change in record.items()
            if hmac.compare_digest(str(change.tag).encode(), compute_tag(tag_key, subject, change).encode())
        }
        for subject, record in records.items()
    }


def recover_records(roster: Roster, records: RecordsBySubject) -> bool:
    """Merge `records`, which this station or a predecessor published. Return as `merge_received` does."""
    untagged_records = {
        subject: {field: change._replace(tag="") for field, change in record.items()}
        for subject, record in records.items()
    }
    return merge_received(roster, STATION_ACTOR, untagged_records, _merge_recovered)


def _merge_recovered(change: RosterTransaction, records: RecordsBySubject) -> None:
    confirmed_version = Version(*change.roster.db.get_meta(CONFIRMED_VERSION_META_KEY) or ZERO_VERSION)

    def choose_changes(local_record: Record, record: Record) -> Mapping[str, Change]:
        chosen_changes = {}
        for field, recovered in record.items():
            local = local_record.get(field)
            if local and _must_reissue(local, recovered, change.records.state.epoch, confirmed_version):
                counter = max(local.version.counter, recovered.version.counter) + 1
                chosen_changes[field] = Change(field, Version(recovered.version.epoch, counter), local.value)
            else:
                chosen_changes[field] = recovered
        return chosen_changes

    change.merge_records(
        (subject, choose_changes(change.records.get_record(subject), record))
        for subject, record in records.items()
    )


def _must_reissue(local: Change, recovered: Change, own_epoch: int, confirmed_version: Version) -> bool:
    """Return whether `local` needs a new version, so that `recovered` does not undo it.

    A station that runs from an old image of its SD card starts no epoch, so a change that it makes before it
    has caught up may have too low a version. Such a change is kept if it is the later by the wall clock or,
    because that clock may be wrong, if it is the more restrictive.
    """
    return (
        local.version.epoch >= own_epoch
        and ZERO_VERSION < local.version < recovered.version
        and local.value not in (UNKNOWN, recovered.value)
        and fields.get_kind(local.field) not in (*fields.CREDENTIAL_KINDS, fields.DOOR_RULE_KIND)
        and (
            local.version.counter > recovered.version.counter
            or (local.version > confirmed_version and get_strictness(local) > get_strictness(recovered))
        )
    )
