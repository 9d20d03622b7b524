"""Fetches the pages that a follower lacks, newest first, and merges them."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from heapq import nlargest

from edge.domain.changes import is_restriction
from edge.domain.events import COPIED, STATION_ACTOR
from edge.domain.people import Document
from edge.store.roster.record_store import PAGE_POSITIONS, count_pages, has_any_record
from edge.store.roster.replication_state import COPY_META_KEY, FIRST_COPY_META_KEY
from edge.store.roster.roster import Roster
from edge.store.roster.transaction import RosterTransaction
from edge.transport.mqtt.connection import MqttConnection
from edge.transport.replication.comparison import FullComparison
from edge.transport.replication.merging import (
    join_pages,
    merge_rights,
    try_change,
)
from edge.transport.replication.page_publisher import FETCH_BATCH_PAGES
from edge.transport.replication.replica_status import REPORT_INTERVAL_SECONDS
from edge.transport.replication.wire import ReplicationTopics, decode_records

_RETRY_SECONDS = 0.1
# The batch after a new position is small, so that a revocation is committed before the bulk work behind it.
# A larger batch is interrupted for a new position after any multiple of this number of pages.
_MIN_BATCH_PAGES = 4
_BATCH_GROWTH_FACTOR = 4
# A first copy commits large batches, because each commit rewrites most pages of the roster's indexes.
_MAX_BATCH_BYTES = 4_000_000
_TARGET_BATCH_SECONDS = 10.0  # A commit sends no keepalive, so a much longer batch loses the connection.
_MAX_REPORTED_PAGES = 1000


class PageFetcher:
    """Tracks the pages that the roster lacks. `open_message` verifies and decrypts a topic's payload.

    A page is merged only after all newer pages, so a person never has rights that the station had already
    withdrawn. `check_role` raises if the door no longer follows this station.
    """

    def __init__(
        self,
        roster: Roster,
        connection: MqttConnection,
        topics: ReplicationTopics,
        open_message: Callable[[str, bytes], Document | None],
        check_role: Callable[[], None],
    ) -> None:
        self._roster, self._connection, self._topics = roster, connection, topics
        self._open_message, self._check_role = open_message, check_role
        stream, length = roster.db.get_meta(COPY_META_KEY) or ("", 0)
        self.stream, self.length = str(stream), int(length)
        self.urgent_pages: set[int] = set()  # Their revocations are applied ahead of a long backlog.
        self.missing_pages: set[int] = set()
        self.unavailable_pages: list[int] = []  # The missing pages that the broker did not have.
        self.comparison: FullComparison | None = None  # Set while every page is being fetched.
        self._rights_only_below: int | None = None  # While the roster is unwritable: the next pages to read.
        self._is_first_copy, self._batch_page_limit = False, _MIN_BATCH_PAGES
        self._retry_due_at, self._retry_seconds = 0.0, _RETRY_SECONDS

    @property
    def is_busy(self) -> bool:
        has_work = bool(self.missing_pages or self.comparison)
        return has_work and (self.is_due or bool(self.missing_pages and self._rights_only_below))

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._retry_due_at

    def set_position(self, stream: str, length: int) -> None:
        """Queue the pages up to `length`. A new or shorter `stream` is fetched from its start."""
        if stream != self.stream or length < self.length:
            self.stream, self.length = stream, length
            self.start_comparison()
        elif length > self.length:
            self.missing_pages.update(range(self.length // PAGE_POSITIONS, count_pages(length)))
            self.length, self._batch_page_limit = length, _MIN_BATCH_PAGES
            self.retry_now()

    def start_comparison(self) -> None:
        self.missing_pages, self.comparison = set(range(count_pages(self.length))), FullComparison()
        self._is_first_copy = not self._roster.count_people() or bool(
            self._roster.db.get_meta(FIRST_COPY_META_KEY)
        )
        self._batch_page_limit = FETCH_BATCH_PAGES
        self.retry_now()

    def retry_now(self) -> None:
        self._rights_only_below = None
        self._retry_due_at, self._retry_seconds = 0.0, _RETRY_SECONDS

    def retry_soon(self) -> None:
        self._retry_due_at = min(self._retry_due_at, time.monotonic() + _RETRY_SECONDS)

    def fetch_batch(self) -> None:
        """Fetch and merge the newest missing pages, as far as the broker has them without a gap."""
        if self.urgent_pages:  # They wait only for one small batch, which has the latest revocation.
            self._batch_page_limit = _MIN_BATCH_PAGES
        if self.is_due:
            self._merge_newest_pages()
            self._merge_urgent_restrictions()
        else:
            self._merge_urgent_restrictions()
            self._merge_older_rights()

    def _merge_newest_pages(self) -> None:
        start_time = time.monotonic()
        pages = dict(self._iter_pages(nlargest(self._batch_page_limit, self.missing_pages)))
        is_stored = bool(pages) and self._merge_pages(pages)
        if is_stored:
            self._rights_only_below, self._retry_seconds = None, _RETRY_SECONDS
            self._update_batch_limit(len(pages), time.monotonic() - start_time)
        elif pages and self._rights_only_below is None:
            self._rights_only_below = min(pages)
        if not is_stored:
            self.delay_retry(1.0 if pages else REPORT_INTERVAL_SECONDS)

    def delay_retry(self, max_seconds: float) -> None:
        self._retry_due_at = time.monotonic() + self._retry_seconds
        self._retry_seconds = min(self._retry_seconds * 2, max_seconds)

    def _merge_urgent_restrictions(self) -> None:
        """Apply the restrictions in `urgent_pages`. They grant nothing, so their order does not matter."""
        topics = [self._topics.build_page_topic(page) for page in self.urgent_pages & self.missing_pages]
        self.urgent_pages = set()
        documents = (
            self._open_message(*message) for message in self._connection.fetch_retained(topics).items()
        )
        records = join_pages(decode_records(document["records"]) for document in documents if document)
        restrictions = {
            person_id: {field: change for field, change in record.items() if is_restriction(change)}
            for person_id, record in records.items()
        }
        merge_rights(self._roster, STATION_ACTOR, restrictions)

    def _update_batch_limit(self, page_count: int, elapsed_seconds: float) -> None:
        """Set the size of the next batch, after a batch of `page_count` pages that took `elapsed_seconds`."""
        max_page_count = FETCH_BATCH_PAGES
        if self._is_first_copy and self.comparison:
            max_page_count = max(max_page_count, int(page_count * _TARGET_BATCH_SECONDS / elapsed_seconds))
        self._batch_page_limit = min(_BATCH_GROWTH_FACTOR * self._batch_page_limit, max_page_count)

    def _merge_older_rights(self) -> None:
        """Apply the revocations in the pages behind a batch that cannot be stored yet."""
        if self._rights_only_below:
            older_pages = nlargest(
                FETCH_BATCH_PAGES, (page for page in self.missing_pages if page < self._rights_only_below)
            )
            pages = dict(self._iter_pages(older_pages))
            merge_rights(self._roster, STATION_ACTOR, join_pages(map(decode_records, pages.values())))
            self._rights_only_below = min(pages, default=0)

    def _iter_pages(self, pages: list[int]) -> Iterator[tuple[int, Document]]:
        """Yield (page, encoded records) for `pages`, up to the first one that is missing or out of date."""
        byte_count = 0
        for start in range(0, len(pages), FETCH_BATCH_PAGES):
            topics = {
                page: self._topics.build_page_topic(page) for page in pages[start : start + FETCH_BATCH_PAGES]
            }
            payloads = self._connection.fetch_retained(topics.values())
            # The station may have moved a person from one of these pages to a newer page meanwhile.
            if self._connection.has_message(self._topics.position):
                return
            for index, (page, topic) in enumerate(topics.items(), start):
                document = self._open_message(topic, payloads.get(topic, b""))
                expected_end = min(self.length, (page + 1) * PAGE_POSITIONS)
                if not document or document["stream"] != self.stream or document["end"] < expected_end:
                    absent_pages = [
                        page for page in pages[index:] if page in topics and topics[page] not in payloads
                    ]
                    self.unavailable_pages = sorted({page, *absent_pages})[:_MAX_REPORTED_PAGES]
                    return
                byte_count += len(payloads[topic])
                yield page, document["records"]
            self.unavailable_pages = []
            if byte_count > _MAX_BATCH_BYTES:
                return

    def _merge_pages(self, pages: dict[int, Document]) -> bool:
        """Merge `pages`, newest first, in one transaction. See `merge_received` for the result."""
        merged_pages: list[int] = []
        person_ids = [person_id for records in pages.values() for person_id in records]
        is_first_copy = bool(self._is_first_copy and self.comparison)

        def merge(change: RosterTransaction) -> None:
            self._check_role()
            merged_pages.clear()
            is_bulk = is_first_copy and not has_any_record(self._roster.db, person_ids)
            with change.records.insert_in_bulk() if is_bulk else nullcontext():
                merged_pages.extend(self._merge_until_interrupted(change, pages, is_first_copy))
            if is_first_copy:
                self._roster.db.set_meta(FIRST_COPY_META_KEY, [self.stream, self.length])
                if person_count := len(self._roster.list_person_ids(since_revision=change.revision - 1)):
                    change.log_event(COPIED, people=person_count, revision=change.revision)
            if not self.comparison and self.missing_pages == set(merged_pages):
                self._roster.db.set_meta(COPY_META_KEY, [self.stream, self.length])

        if try_change(self._roster, STATION_ACTOR, person_ids, merge):
            self.missing_pages.difference_update(merged_pages)
            return True
        merge_rights(self._roster, STATION_ACTOR, join_pages(map(decode_records, pages.values())))
        return False

    def _merge_until_interrupted(
        self, change: RosterTransaction, pages: dict[int, Document], is_first_copy: bool
    ) -> list[int]:
        """Merge `pages` into `change` until a newer position arrives, and return the merged pages."""
        page_numbers = list(pages)
        for start in range(0, len(page_numbers), _MIN_BATCH_PAGES):
            if start and self._connection.has_message(self._topics.position):
                return page_numbers[:start]
            batch = page_numbers[start : start + _MIN_BATCH_PAGES]
            records = join_pages(decode_records(pages[page]) for page in batch)
            # An event for each person would write more than the roster itself. The station's log has them.
            change.merge_records(records.items(), log_new_subjects=not is_first_copy)
            if self.comparison:
                self.comparison.add_records(change, records)
        return page_numbers
