"""The follower's side of the replication protocol."""

import time
from base64 import b64decode, b64encode
from collections import deque

from edge.domain import fields
from edge.domain.changes import Change, get_latest_version
from edge.domain.events import STATION_ACTOR
from edge.domain.legacy.positions import LOWEST_VERSION
from edge.domain.people import Document
from edge.errors import ConflictError, UnsupportedFormatError
from edge.site import Site
from edge.store.roster.reader import RULES_ONLY
from edge.store.roster.replication_state import (
    COPY_META_KEY,
    FIRST_COPY_META_KEY,
    FOLLOWER_RULE,
    GENERATION_RULE,
    MEMBERSHIP_META_KEY,
)
from edge.store.roster.rules import EARLY_END, read_ended_day, read_site_lockdown
from edge.store.roster.transaction import RosterTransaction
from edge.transport.mqtt.connection import MqttConnection
from edge.transport.replication.comparison import ReturnQueue, build_returned_batch
from edge.transport.replication.membership_message import (
    CONTENTS_LABEL,
    FORMAT_VERSION,
    MembershipMessage,
    verify_membership,
)
from edge.transport.replication.merging import (
    REVOCATIONS_LABEL,
    RecordsBySubject,
    merge_received,
    read_revocations,
    try_change,
)
from edge.transport.replication.node_keys import NodeKeys
from edge.transport.replication.page_fetcher import PageFetcher
from edge.transport.replication.replica_status import REPORT_INTERVAL_SECONDS, REPORT_TIMEOUT_SECONDS
from edge.transport.replication.reports import ConditionGetter, Reporter
from edge.transport.replication.retained_chunks import RetainedChunks
from edge.transport.replication.wire import (
    ReplicationTopics,
    decode_records,
    encode_records,
    open_station_message,
    seal_document,
    unseal_document,
)

_RETURN_INTERVAL_SECONDS = 2.0
# How long the checksums may differ before every page is compared. The time doubles until they are equal.
_MIN_MISMATCH_SECONDS, _MAX_MISMATCH_SECONDS = 1.0, 3600.0
_REMOVAL_REASON = "door_removed"


class Follower:
    """Keeps a door's roster in sync with the station, for the lifetime of one broker connection."""

    def __init__(
        self,
        site: Site,
        connection: MqttConnection,
        keys: NodeKeys,
        role: Document,
        get_condition: ConditionGetter,
    ) -> None:
        self._site, self._roster, self._connection, self._keys, self._role = (
            site,
            site.roster,
            connection,
            keys,
            role,
        )
        self._topics = topics = ReplicationTopics(site.config.mqtt.prefix, role["signing_key"])
        self._reporter = Reporter(site, keys.derive_pair_key(role["key"]), get_condition)
        self._pages = PageFetcher(site.roster, connection, topics, self._open_message, self._check_role)
        self._revocation_chunks = RetainedChunks(
            connection, topics.build_revocations_prefix(keys.public_key), self._seal_revocations
        )
        stored_payload = b64decode(site.roster.db.get_meta(MEMBERSHIP_META_KEY) or "")
        self._membership = verify_membership(role["signing_key"], stored_payload)
        self._site_key = self._membership.unseal_site_key(keys, role["key"]) if self._membership else b""
        with site.roster.effective_snapshot(RULES_ONLY):
            self._is_removed = site.roster.find_rule(*GENERATION_RULE) == {"reason": _REMOVAL_REASON}
        self._unmerged_messages: dict[str, bytes] = {}
        self._position: Document | None = None
        self._station_rules: RecordsBySubject = {}
        self._lockdown_end: Change | None = None  # From the station, and not yet merged.
        # The (person id, field) of the revocations that this door publishes, and of those that others do.
        self._own_revocations: set[tuple[str, str]] = set()
        self._foreign_revocations: set[tuple[str, str]] = set()
        self._has_reply = self._must_return_membership = False
        self._return_queue: ReturnQueue = deque()
        self._returned_batch: tuple[Document, int] | None = None  # Sent, and not yet stored by the station.
        self._roster_state: object = None  # The change marker for which the next three values were read.
        self._checksum, self._person_count, self._has_revocations = 0, 0, False
        self._mismatch_due_at, self._mismatch_seconds = float("inf"), _MIN_MISMATCH_SECONDS
        self._return_due_at = self._revocations_due_at = 0.0
        self._confirmed_at = time.monotonic()
        connection.subscribe(
            *(topics.membership, topics.rules, f"{topics.pending_prefix}+", topics.position),
            topics.build_reply_topic(keys.public_key),
        )
        # An upgraded site's access list may lack this filter. The station still relays the revocations.
        connection.subscribe(f"{topics.revocations_prefix}#", is_optional=True)

    @property
    def is_busy(self) -> bool:
        """Whether `run_step` has work to do that needs no further message."""
        return self._can_fetch() and self._pages.is_busy

    def run_step(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for messages, merge one batch of pages, and report if due."""
        messages = self._connection.receive_messages(0 if self.is_busy else timeout)
        # The reply goes first: a position that arrived with it is at least as new.
        if reply := self._reporter.handle_reply(
            messages.pop(self._topics.build_reply_topic(self._keys.public_key), b"")
        ):
            self._handle_reply(reply)
        self._unmerged_messages |= messages
        for topic in sorted(self._unmerged_messages, key=lambda topic: topic != self._topics.membership):
            if self._is_removed or self._merge_message(topic, self._unmerged_messages[topic]):
                del self._unmerged_messages[topic]
        if self._is_removed:
            return
        if self._can_fetch():
            if self._pages.missing_pages:
                self._pages.fetch_batch()
            if not self._pages.missing_pages:
                self._end_lockdown()
            if (
                self._pages.comparison
                and self._pages.is_due
                and not (self._pages.missing_pages or self._lockdown_end)
            ):
                self._finish_comparison()
        self._publish_local_state()
        self._compare_checksums()
        if report := self._reporter.build_report(self._build_report_state()):
            self._connection.publish(self._topics.build_report_topic(self._keys.public_key), report)

    def get_fault(self) -> str | None:
        """Return a fault message if this door was removed or its replica is unconfirmed, else None."""
        if self._is_removed:
            return "the station has removed this door: run `handgate doors leave`"
        if time.monotonic() - self._confirmed_at < REPORT_TIMEOUT_SECONDS:
            return None
        return "the station has not confirmed this copy of the roster: run `handgate doors list` there"

    def _check_role(self) -> None:
        if self._roster.find_rule(*FOLLOWER_RULE) != self._role:
            raise ConflictError("this door has left the station")

    def _open_message(self, topic: str, payload: bytes) -> Document | None:
        return open_station_message(self._role["signing_key"], self._site_key, topic, payload)

    def _merge_records(self, records: RecordsBySubject) -> bool:
        def merge(change: RosterTransaction, received_records: RecordsBySubject) -> None:
            self._check_role()
            if lockdown := received_records.get(fields.SHARED_RULES, {}).get(fields.SITE_LOCKDOWN_FIELD):
                self._apply_early_end(change, lockdown)
            change.merge_records(received_records.items())

        return merge_received(self._roster, STATION_ACTOR, records, merge)

    def _apply_early_end(self, change: RosterTransaction, lockdown: Change) -> None:
        """End the opening hours if the site lockdown's end, `lockdown`, is new and keeps this door locked."""
        if lockdown.has_data and lockdown.value != read_site_lockdown(self._roster):
            day = lockdown.value.get("ended_days", {}).get(self._keys.public_key, "")
            if day > str(read_ended_day(self._roster) or ""):
                change.set_rule(*EARLY_END, {"day": day})
                change.log_event("open_hours_ended_early")

    def _merge_message(self, topic: str, payload: bytes) -> bool:
        """Handle the message `payload` of `topic`. Return False if it must be handled again later."""
        topics = self._topics
        if topic == topics.membership:
            return self._handle_membership(payload)
        if not self._site_key:
            return False
        if topic.startswith(topics.revocations_prefix):
            return self._merge_revocations(topic, payload)
        if not (document := self._open_message(topic, payload)):
            return not payload  # The membership message with its key may follow.
        if topic == topics.position:
            self._handle_position(document)
            return True
        records = decode_records(document["records"])
        if topic == topics.rules:
            self._station_rules, rules = records, dict(records[fields.SHARED_RULES])
            lockdown = rules.get(fields.SITE_LOCKDOWN_FIELD)
            is_ended = lockdown and not (lockdown.has_data and lockdown.value["on"])
            self._lockdown_end = rules.pop(fields.SITE_LOCKDOWN_FIELD) if is_ended else None
            return self._merge_records({fields.SHARED_RULES: rules})
        return self._merge_records(records)

    def _end_lockdown(self) -> None:
        """Merge the end of a site lockdown, once the door has the revocations that were made during it."""
        change = self._lockdown_end
        is_due = change and self._position and tuple(self._position["rules"]) >= change.version
        if change and is_due and self._merge_records({fields.SHARED_RULES: {change.field: change}}):
            self._lockdown_end = None

    def _merge_revocations(self, topic: str, payload: bytes) -> bool:
        _, records = read_revocations(self._site_key, payload, self._roster) or ("", {})
        keys = {(person_id, field) for person_id, record in records.items() for field in record}
        if not topic.startswith(self._topics.build_revocations_prefix(self._keys.public_key)):
            self._foreign_revocations |= keys - self._own_revocations
        elif payload:
            self._revocation_chunks.adopt_topic(topic)
            self._own_revocations |= keys
            self._foreign_revocations -= keys
            self._roster_state = None
        return self._merge_records(records)

    def _handle_membership(self, payload: bytes) -> bool:
        if not (message := verify_membership(self._role["signing_key"], payload)):
            return True
        if message.format != FORMAT_VERSION:
            raise UnsupportedFormatError(
                f"the station sends format {message.format}, and this release reads format {FORMAT_VERSION}: "
                f"upgrade handgate on {'this door' if message.format > FORMAT_VERSION else 'the station'}"
            )
        self._reporter.request_report()  # The station has restarted, and may have lost this door's report.
        if self._keys.public_key in message.removed_doors:
            with self._roster.change(STATION_ACTOR, is_replication=True, nonblocking=True) as change:
                self._check_role()
                change.discard_shared_data(_REMOVAL_REASON)
            self._is_removed = True
            return True
        known_removals = self._membership.removed_doors if self._membership else frozenset()
        # Any other message is a replay or from a restored station, and a removed door may have its key.
        self._must_return_membership = not (
            self._keys.public_key in message.sealed_keys and message.removed_doors >= known_removals
        )
        return self._must_return_membership or self._store_membership(message)

    def _store_membership(self, message: MembershipMessage) -> bool:
        site_key, vault = message.unseal_site_key(self._keys, self._role["key"]), self._roster.vault
        code_key = bytes.fromhex(
            (unseal_document(site_key, CONTENTS_LABEL, message.sealed_contents) or {})["code_key"]
        )
        if site_key != self._site_key:
            self._revocations_due_at = 0.0
            self._pages.retry_now()
        self._membership, self._site_key = message, site_key

        def store(_: RosterTransaction) -> None:
            self._check_role()
            self._roster.db.set_meta(MEMBERSHIP_META_KEY, b64encode(message.payload).decode())
            if vault.get_code_key() != code_key:
                vault.set_code_key(code_key)

        return try_change(self._roster, STATION_ACTOR, [], store)

    def _handle_reply(self, reply: Document) -> None:
        self._has_reply, self._position = True, reply["position"]
        if "uses" in reply["report"]:  # About every 30 s. The other door's message may have been lost.
            self._foreign_revocations.clear()
        self._pages.set_position(reply["position"]["stream"], reply["position"]["length"])
        if self._pages.unavailable_pages:
            self._pages.retry_soon()
        if reply["position"]["checksum"] == self._checksum:
            self._confirmed_at = time.monotonic()
        if reply["stored"] and self._returned_batch and reply["report"]["records"] is self._returned_batch[0]:
            for _ in range(self._returned_batch[1]):
                self._return_queue.popleft()
            self._returned_batch = None

    def _handle_position(self, position: Document) -> None:
        """Follow a retained `position`, unless it may be a replay. Only a reply is known to be current."""
        self._reporter.reduce_retry_delay()
        if position["stream"] == self._pages.stream:
            is_acceptable = position["length"] >= self._pages.length
        elif first_copy := self._roster.db.get_meta(FIRST_COPY_META_KEY):
            is_acceptable = position["stream"] == first_copy[0] and position["length"] >= first_copy[1]
        else:  # A door with people already has rights that are at least as old, and may lack revocations.
            is_acceptable = not self._has_reply and bool(self._roster.count_people())
        if is_acceptable:
            self._position, self._pages.urgent_pages = position, set(position["revoking_pages"])
            self._pages.set_position(position["stream"], position["length"])
        else:
            self._reporter.request_report()

    def _can_fetch(self) -> bool:
        """Return whether the door has the key and the rules that belong to the station's position."""
        return bool(
            self._position
            and self._membership
            and len(self._membership.removed_doors) == self._position["removed_count"]
            and get_latest_version(self._station_rules.get(fields.SHARED_RULES, {}).values(), LOWEST_VERSION)
            >= tuple(self._position["rules"])
        )

    def _finish_comparison(self) -> None:
        def finish(change: RosterTransaction) -> None:
            self._check_role()
            assert self._pages.comparison
            self._pages.comparison.add_records(change, self._station_rules)
            self._return_queue, self._returned_batch = self._pages.comparison.finish(change), None
            self._roster.db.set_meta(COPY_META_KEY, [self._pages.stream, self._pages.length])
            self._roster.db.set_meta(FIRST_COPY_META_KEY, None)

        if try_change(self._roster, STATION_ACTOR, [], finish):
            self._pages.comparison = None
        else:
            self._pages.delay_retry(REPORT_INTERVAL_SECONDS)

    def _publish_local_state(self) -> None:
        """Publish the revocations that the station has not confirmed, and a membership that it lacks."""
        roster, now = self._roster, time.monotonic()
        is_repeat_due = now > self._revocations_due_at
        if (roster_state := roster.get_change_marker()) != self._roster_state or is_repeat_due:
            revocations = roster.list_follower_revocations()
            if self._site_key:
                self._revocation_chunks.publish(
                    [
                        item
                        for item in revocations
                        if (item[0], item[1].field) not in self._foreign_revocations
                    ],
                    force=is_repeat_due,
                )
            self._revocations_due_at = (
                now + REPORT_INTERVAL_SECONDS if is_repeat_due else self._revocations_due_at
            )
            self._checksum, self._person_count = roster.get_checksum(), roster.count_people()
            self._roster_state, self._has_revocations = roster_state, bool(revocations)
        if self._must_return_membership and self._membership and now > self._return_due_at:
            self._connection.publish(self._topics.returned_membership, self._membership.payload)
            self._return_due_at = now + _RETURN_INTERVAL_SECONDS

    def _seal_revocations(self, _: str, records: RecordsBySubject) -> bytes:
        document = {"door": self._site.config.door.name, "records": encode_records(records)}
        return seal_document(self._site_key, REVOCATIONS_LABEL, document)

    def _compare_checksums(self) -> None:
        """Start a comparison of every page if the roster has differed from the station's for too long."""
        now, pages = time.monotonic(), self._pages
        is_waiting = pages.missing_pages or pages.comparison or self._return_queue or self._has_revocations
        if self._position and self._position["checksum"] == self._checksum:
            self._mismatch_due_at, self._mismatch_seconds = float("inf"), _MIN_MISMATCH_SECONDS
        elif is_waiting or not self._can_fetch():
            self._mismatch_due_at = float("inf")
        elif now > self._mismatch_due_at:
            self._mismatch_seconds = min(2 * self._mismatch_seconds, _MAX_MISMATCH_SECONDS)
            pages.start_comparison()
            self._unmerged_messages |= self._connection.fetch_retained([f"{self._topics.pending_prefix}+"])
        else:
            self._mismatch_due_at = min(self._mismatch_due_at, now + self._mismatch_seconds)

    def _build_report_state(self) -> Document:
        if self._return_queue and not self._returned_batch:
            self._returned_batch = build_returned_batch(self._roster, self._return_queue)
        pages = self._pages
        return {
            "name": self._site.config.door.name,
            "checksum": self._checksum,
            "position": [pages.stream, pages.length],
            "lacking": bool(
                pages.missing_pages or pages.comparison or self._return_queue or not self._position
            ),
            "records": self._returned_batch[0] if self._returned_batch else {},
            "missing_pages": pages.unavailable_pages if pages.missing_pages else [],
            "needs_keys": self._has_reply and not self._can_fetch(),
            "people": self._person_count,
        }
