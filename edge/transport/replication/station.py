"""The station's side of the replication protocol."""

import time
from contextlib import suppress

from edge.domain import fields
from edge.domain.changes import get_latest_version
from edge.domain.events import STATION_ACTOR
from edge.domain.legacy.positions import LOWEST_VERSION
from edge.domain.people import Document
from edge.errors import CorruptDataError, UnsupportedFormatError
from edge.site import Site
from edge.store.database import StorageError
from edge.store.roster import record_store
from edge.store.roster.reader import RULES_ONLY
from edge.store.roster.replication_state import get_follower_names
from edge.store.roster.rules import TIME_ZONE
from edge.transport.mqtt.connection import MqttConnection
from edge.transport.replication.alarm_exchange import REPORT_REQUEST
from edge.transport.replication.legacy_messages import recover_legacy_messages
from edge.transport.replication.membership import get_removed_doors
from edge.transport.replication.membership_message import (
    CONTENTS_LABEL,
    FORMAT_VERSION,
    build_membership_payload,
    verify_membership,
)
from edge.transport.replication.merging import merge_received, read_revocations
from edge.transport.replication.node_keys import NodeKeys
from edge.transport.replication.page_publisher import PagePublisher
from edge.transport.replication.replica_status import (
    REPORT_TIMEOUT_SECONDS,
    ReplicaState,
    list_replica_status,
)
from edge.transport.replication.report_handler import ReportHandler
from edge.transport.replication.retained_chunks import RetainedChunks
from edge.transport.replication.station_codec import StationCodec
from edge.transport.replication.station_recovery import filter_valid_tags, recover_records
from edge.transport.replication.wire import ReplicationTopics, decode_records, encode_records, unseal_document

_MIN_REPUBLISH_SECONDS = 1.0  # Limits the republishing of a message that is repeatedly overwritten.
_LAG_CHECK_SECONDS = 5.0
_SWEEP_INTERVAL_SECONDS = 6 * 3600.0
_MIN_SPARSE_LENGTH = 100_000  # A shorter stream is never renumbered, which makes every door read it again.


class Station:
    """Publishes the roster and replies to the doors' reports, for the lifetime of one broker connection."""

    def __init__(self, site: Site, connection: MqttConnection, keys: NodeKeys) -> None:
        self._site, self._roster, self._connection, self._keys = site, site.roster, connection, keys
        self._topics = topics = ReplicationTopics(site.config.mqtt.prefix, keys.signing_key)
        self._codec = codec = StationCodec(keys, topics, get_removed_doors(site.roster))
        self._pages, self._reports = PagePublisher(site.roster, connection, codec), ReportHandler(site, keys)
        self._pending_chunks = RetainedChunks(
            connection,
            topics.pending_prefix,
            lambda topic, records: codec.seal(topic, {"records": codec.encode(records)}),
        )
        self._door_keys: dict[str, str] = {}  # Public keys, by report topic.
        self._roster_state: object = None  # The revision and pending ids that were last published.
        self._position: Document = {}
        # The (document, payload) last published on each topic that holds one message.
        self._published: dict[str, tuple[object, bytes]] = {}
        self._overwritten_topics: set[str] = set()
        self._republish_due_at = self._sweep_due_at = self._lag_check_due_at = 0.0
        self._lag_start_times: dict[str, float] = {}
        self._published_length = 0  # Of the stream that the broker has from an earlier connection.
        # Messages that have yet to be merged. The retained ones are read before this station overwrites them.
        own_topics = [topics.membership, topics.rules, topics.position]
        self._unmerged_messages = dict(connection.fetch_retained(own_topics))
        self._is_starting = True
        connection.subscribe(
            *own_topics,
            topics.returned_membership,
            f"{topics.pending_prefix}+",
            topics.build_report_topic("+"),
            topics.build_will_topic("+"),
            f"{topics.revocations_prefix}#",
        )

    @property
    def is_busy(self) -> bool:
        """Whether `run_step` has work to do that needs no further message."""
        return (
            self._is_starting or self._pages.is_busy or self._roster_state != self._roster.get_change_marker()
        )

    def run_step(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for messages, publish any changes, and reply to reports."""
        messages = self._connection.receive_messages(0 if self._pages.is_busy else timeout)
        report_topics = {topic for topic in messages if topic.startswith(self._topics.build_report_topic(""))}
        will_topics = {topic for topic in messages if topic.startswith(self._topics.build_will_topic(""))}
        self._unmerged_messages |= {
            topic: messages[topic] for topic in messages.keys() - report_topics - will_topics
        }
        self._merge_messages()
        if self._is_starting and self._topics.membership in self._unmerged_messages:
            return  # Publishing would overwrite the only record of a door's removal.
        self._is_starting = False
        try:
            self._sweep_pages()
            self._publish_changes()
            for topic in report_topics & self._door_keys.keys():
                self._reply_to_report(self._door_keys[topic], messages[topic])
            offline_keys = [
                key
                for key in self._door_keys.values()
                if will_topics and self._topics.build_will_topic(key) in will_topics
            ]
            self._reports.record_disconnections(offline_keys)
            for door_key in [*offline_keys, *self._reports.pop_outdated_doors()]:
                self._connection.publish(self._topics.build_reply_topic(door_key), REPORT_REQUEST)
        except CorruptDataError:
            if self._roster.repair_rows():
                raise
        self._connection.wait_for_acks()

    def get_fault(self) -> str | None:
        """Return a message that names the doors out of sync for over `REPORT_TIMEOUT_SECONDS`, or None."""
        if (now := time.monotonic()) > self._lag_check_due_at:
            statuses = list_replica_status(self._roster, self._site.clock.now())
            names = [status.door for status in statuses if status.state is not ReplicaState.UP_TO_DATE]
            self._lag_start_times = {name: self._lag_start_times.get(name, now) for name in names}
            self._lag_check_due_at = now + _LAG_CHECK_SECONDS
        overdue_doors = [
            name
            for name, lag_start in self._lag_start_times.items()
            if now - lag_start > REPORT_TIMEOUT_SECONDS
        ]
        return (
            f"not up to date: {', '.join(overdue_doors)}: see `handgate doors list`"
            if overdue_doors
            else None
        )

    def _merge_messages(self) -> None:
        """Merge the unmerged messages, and keep those that must be retried."""
        # A membership message goes first, because it identifies the key of the others.
        for topic in sorted(self._unmerged_messages, key=lambda topic: not topic.endswith("/head")):
            payload = self._unmerged_messages[topic]
            if topic in self._published and payload == self._published[topic][1]:
                del self._unmerged_messages[topic]
                continue
            if topic in self._published:
                self._overwritten_topics.add(topic)
            if self._merge_message(topic, payload):
                del self._unmerged_messages[topic]

    def _merge_message(self, topic: str, payload: bytes) -> bool:
        """Merge the changes in `payload`. Return False if the roster cannot be written now."""
        topics = self._topics
        if topic in (topics.membership, topics.returned_membership):
            return self._merge_membership(payload)
        if topic.startswith(topics.revocations_prefix):
            with self._roster.effective_snapshot(RULES_ONLY):
                site_key = self._keys.derive_site_key(get_removed_doors(self._roster))
            door_name, records = read_revocations(site_key, payload, self._roster) or ("", {})
            return merge_received(self._roster, f"door:{door_name}", records)
        if payload and topic.startswith(topics.pending_prefix):
            self._pending_chunks.adopt_topic(topic)
            self._roster_state = None
        document = self._codec.open_with_any_key(topic, payload) or {}
        self._published_length = max(self._published_length, document.get("length", 0))
        return recover_records(self._roster, decode_records(document.get("records", {})))

    def _merge_membership(self, payload: bytes) -> bool:
        if not (message := verify_membership(self._keys.signing_key, payload)):
            return True
        if message.format > FORMAT_VERSION:
            raise UnsupportedFormatError(
                f"the broker has this site's roster in format {message.format}, and this release reads "
                f"formats up to {FORMAT_VERSION}: upgrade handgate on the station"
            )
        self._codec.known_site_keys.add(site_key := self._keys.derive_site_key(message.removed_doors))
        if message.format < FORMAT_VERSION:
            return recover_legacy_messages(self._roster, self._connection, self._topics, message, site_key)
        contents = unseal_document(site_key, CONTENTS_LABEL, message.sealed_contents) or {}
        return recover_records(self._roster, decode_records(contents.get("records", {})))

    def _sweep_pages(self) -> None:
        if time.monotonic() > self._sweep_due_at:
            db = self._roster.db
            if self._sweep_due_at and record_store.is_stream_sparse(db, _MIN_SPARSE_LENGTH):
                with suppress(StorageError), db.write_transaction():  # Every page is then published again.
                    record_store.restart_stream(db, record_store.load_state(db))
                self._roster_state = None
            else:
                self._pages.start_sweep(self._published_length)
            self._sweep_due_at, self._published_length = time.monotonic() + _SWEEP_INTERVAL_SECONDS, 0
            with self._roster.open_snapshot():
                self._pages.queue_changes(record_store.load_state(db))
        self._pages.sweep_batch()

    def _publish_changes(self) -> None:
        """Publish what has changed, in the order in which a follower needs it: keys, rules, then people."""
        roster = self._roster
        if self._roster_state != roster.get_change_marker():
            self._publish_time_zone()
            roster_state = roster.get_change_marker()
            self._publish_rules_and_pending_changes()
            self._position["checksum"], self._roster_state = roster.get_checksum(), roster_state
        with roster.open_snapshot():
            if len(get_removed_doors(roster)) > self._position["removed_count"]:
                return  # A door has just been removed, so the next step must change the key first.
            self._pages.queue_changes(state := record_store.load_state(roster.db))
            self._pages.publish_new_pages()
            self._position |= {"stream": state.stream, "length": state.length}
            self._position["revoking_pages"] = self._pages.list_revoking_pages()
            self._publish_document(self._topics.position, dict(self._position))
            self._pages.publish_stale_pages()
        if self._overwritten_topics and time.monotonic() > self._republish_due_at:
            for topic in sorted(self._overwritten_topics & self._published.keys()):
                self._connection.publish(topic, self._published[topic][1], retain=True)
            self._overwritten_topics, self._republish_due_at = (
                set(),
                time.monotonic() + _MIN_REPUBLISH_SECONDS,
            )

    def _publish_time_zone(self) -> None:
        rule = {"zone": self._site.config.door.time_zone}
        with self._roster.effective_snapshot(RULES_ONLY):
            is_current = self._roster.find_rule(*TIME_ZONE) == rule
        if not is_current:
            with self._roster.change(STATION_ACTOR, person_ids=[], nonblocking=True) as change:
                change.set_rule(*TIME_ZONE, rule)

    def _publish_rules_and_pending_changes(self) -> None:
        roster, codec = self._roster, self._codec
        with roster.effective_snapshot(RULES_ONLY):
            door_keys, removed_doors = list(get_follower_names(roster)), get_removed_doors(roster)
            doors, rules = (
                record_store.export_record(roster.db, subject)
                for subject in (fields.DOOR_RULES, fields.SHARED_RULES)
            )
            contents = {
                "code_key": roster.vault.get_code_key().hex(),
                "records": encode_records({fields.DOOR_RULES: doors}),
            }
        if is_new_key := (site_key := self._keys.derive_site_key(removed_doors)) != codec.site_key:
            codec.site_key = site_key
            codec.known_site_keys.add(site_key)
            self._published.clear()
            self._pages.queue_all()
        if self._published.get(self._topics.membership, (None,))[0] != contents:
            payload = build_membership_payload(self._keys, door_keys, removed_doors, contents)
            self._published[self._topics.membership] = contents, payload
            self._connection.publish(self._topics.membership, payload, retain=True)
            self._door_keys = {self._topics.build_report_topic(key): key for key in door_keys}
            self._pages.set_enabled(bool(door_keys))
        self._publish_document(self._topics.rules, {"records": codec.encode({fields.SHARED_RULES: rules})})
        pending_changes = [item for item in roster.list_pending_field_changes() if fields.is_person(item[0])]
        self._pending_chunks.publish(pending_changes, force=is_new_key)
        self._position["rules"] = get_latest_version(rules.values(), LOWEST_VERSION)
        self._position["removed_count"] = len(removed_doors)

    def _publish_document(self, topic: str, document: Document) -> None:
        """Publish `document` as the retained message of `topic`, unless it was the last one."""
        if self._published.get(topic, (None,))[0] != document:
            self._published[topic] = document, self._codec.seal(topic, document)
            self._connection.publish(topic, self._published[topic][1], retain=True)

    def _reply_to_report(self, door_key: str, payload: bytes) -> None:
        if "length" not in self._position or not (report := self._reports.accept_report(door_key, payload)):
            return
        is_stored = False
        if report.is_fresh:
            self._reports.merge_alarms(report)
            self._pages.queue_resend(report.fields["missing_pages"])
            if report.fields["needs_keys"]:
                self._overwritten_topics |= {self._topics.membership, self._topics.rules}
            returned_records = filter_valid_tags(self._keys.tag_key, decode_records(report.fields["records"]))
            is_stored = recover_records(self._roster, returned_records) and self._reports.store_report(report)
            if returned_records:
                self._publish_changes()
        reply = self._reports.build_reply(
            report, is_stored, {"position": self._position | {"revoking_pages": []}}
        )
        self._connection.publish(self._topics.build_reply_topic(door_key), reply)
