"""Keeps the broker's retained pages equal to the station's roster."""

from collections.abc import Iterable
from heapq import nlargest

from edge.domain.changes import Record, get_latest_version, is_restriction
from edge.domain.people import Document
from edge.domain.versions import ZERO_VERSION
from edge.store.roster import record_store
from edge.store.roster.record_store import PAGE_POSITIONS, RecordState, count_pages
from edge.store.roster.roster import Roster
from edge.transport.mqtt.connection import MqttConnection
from edge.transport.replication.merging import join_pages
from edge.transport.replication.station_codec import StationCodec
from edge.transport.replication.station_recovery import recover_records
from edge.transport.replication.wire import decode_records

BATCH_PAGES = 32  # Per step, so that a revocation waits for at most about 500 people.
_MAX_REVOKING_PAGES = 64


class PagePublisher:
    """Publishes the pages that change, newest first, for the lifetime of one broker connection.

    It starts with a sweep of the broker's pages. The sweep merges each page before that page is overwritten,
    because the page may have changes that a restored station has lost.
    """

    def __init__(self, roster: Roster, connection: MqttConnection, codec: StationCodec) -> None:
        self._roster, self._connection, self._codec = roster, connection, codec
        self._stream, self._length = "", 0
        self._pages_by_person: dict[str, tuple[int, ...]] = {}
        self._new_pages: set[int] = set()
        self._stale_pages: set[int] = (
            set()
        )  # They have a previous copy of a person, or are missing or invalid.
        self._unswept_count = 0  # The pages below this number have yet to be swept.
        self._is_enabled = True
        self._revoking_pages: set[int] = set()
        self._listed_pages, self._listed_length = list[int](), -1

    @property
    def is_busy(self) -> bool:
        return bool(self._new_pages or self._stale_pages or self._unswept_count)

    def start_sweep(self, published_length: int) -> None:
        """Sweep the pages of the roster and of a stream of `published_length`, and any pages above those."""
        page_count = count_pages(
            max(published_length, self._length, record_store.load_state(self._roster.db).length)
        )
        while payloads := self._fetch_pages(range(page_count, page_count + BATCH_PAGES)):
            page_count = max(payloads) + 1
        self._unswept_count = page_count

    def queue_changes(self, state: RecordState) -> None:
        """Queue the pages that have changed up to `state`. Call in the snapshot that `state` is from."""
        if state.stream != self._stream or state.length < self._length:
            self._stale_pages.update(range(count_pages(self._length)))
            self._pages_by_person, self._stream, self._length = {}, state.stream, 0
        if state.length == self._length:
            return
        for person_id, pages in record_store.list_pages_by_person(self._roster.db, self._length).items():
            self._stale_pages.update(set(self._pages_by_person.get(person_id, ())) - pages)
            self._pages_by_person[person_id] = tuple(pages)
        self._new_pages.update(range(self._length // PAGE_POSITIONS, count_pages(state.length)))
        self._stale_pages -= self._new_pages
        self._length = state.length

    def queue_resend(self, pages: Iterable[int]) -> None:
        self._stale_pages.update(page for page in pages if 0 <= page < count_pages(self._length))

    def set_enabled(self, is_enabled: bool) -> None:
        """Set whether pages are published or cleared. A station without doors keeps people off the broker."""
        if is_enabled != self._is_enabled:
            self._is_enabled = is_enabled
            self.queue_all()

    def queue_all(self) -> None:
        self.queue_resend(range(count_pages(self._length)))

    def publish_new_pages(self) -> None:
        """Publish one batch of the pages that have new changes. Call in the snapshot of `queue_changes`."""
        self._publish_batch(self._new_pages)

    def publish_stale_pages(self) -> None:
        """Rewrite one batch of stale pages, once the people who left them have been published elsewhere."""
        if not self._new_pages:
            self._publish_batch(self._stale_pages)

    def _publish_batch(self, queue: set[int]) -> None:
        for page in nlargest(BATCH_PAGES, queue):
            if page >= self._unswept_count:
                topic, document = self._codec.topics.build_page_topic(page), self._build_page(page)
                self._connection.publish(
                    topic, self._codec.seal(topic, document) if document else b"", retain=True
                )
                self._new_pages.discard(page)
                self._stale_pages.discard(page)

    def _build_page(self, page: int) -> Document | None:
        """Return the document of `page`, or None if the page is not to be published."""
        if not self._is_enabled or page >= count_pages(self._length):
            return None
        end = min(self._length, (page + 1) * PAGE_POSITIONS)
        records = record_store.read_page(self._roster, page)
        if any(map(_ends_with_restriction, records.values())):
            self._revoking_pages = set(nlargest(_MAX_REVOKING_PAGES, {page, *self._revoking_pages}))
        else:
            self._revoking_pages.discard(page)
        return {"stream": self._stream, "end": end, "records": self._codec.encode(records)}

    def list_revoking_pages(self) -> list[int]:
        """Return the newest pages with a revocation, which a follower that is far behind reads first.

        During bulk work the list changes only when the stream does, so the position is rarely sent again.
        """
        if self._listed_length != self._length or not (self._new_pages or self._unswept_count):
            self._listed_pages, self._listed_length = sorted(self._revoking_pages), self._length
        return self._listed_pages

    def sweep_batch(self) -> None:
        """Check the next batch of the broker's pages, unless a page that has been swept is waiting."""
        if not self._unswept_count or max(self._new_pages, default=-1) >= self._unswept_count:
            return
        pages = range(self._unswept_count - 1, max(0, self._unswept_count - BATCH_PAGES) - 1, -1)
        payloads, recovered_pages = self._fetch_pages(pages), []
        for page in pages:
            topic, payload = self._codec.topics.build_page_topic(page), payloads.get(page, b"")
            if (document := self._codec.open(topic, payload)) and document == self._build_page(page):
                self._new_pages.discard(page)
                continue
            self._stale_pages.add(page)
            if document := document or self._codec.open_with_any_key(topic, payload):
                recovered_pages.append(decode_records(document["records"]))
        if recover_records(self._roster, join_pages(recovered_pages)):
            self._unswept_count = pages[-1]

    def _fetch_pages(self, pages: Iterable[int]) -> dict[int, bytes]:
        page_by_topic = {self._codec.topics.build_page_topic(page): page for page in pages}
        payloads = self._connection.fetch_retained(page_by_topic)
        return {page: payloads[topic] for topic, page in page_by_topic.items() if payloads.get(topic)}


def _ends_with_restriction(record: Record) -> bool:
    """Return whether the person's latest change, or any change from a follower, takes access away."""
    versions = ZERO_VERSION, get_latest_version(record.values(), ZERO_VERSION)
    return any(change.version in versions and is_restriction(change) for change in record.values())
