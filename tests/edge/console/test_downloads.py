"""Downloads from an in-process back end, through the real console."""

import json
import logging
import sys
import threading
from contextlib import closing

import httpx
import pytest

from edge.backend import downloads, log
from edge.errors import CorruptDataError
from edge.tools.process import spawn_console
from tests.support.console import PASSWORD, ConsoleClient
from tests.support.polling import wait_until

EVENT = dict.fromkeys(log.LogEvent.model_fields) | {
    "time": "2030-01-02T03:04:05+01:00",
    "is_clock_trusted": True,
    "door": "front",
    "type": "people_imported",
    "details": {"name": "é\udcff" * 500},
}
LINE = json.dumps([EVENT]) + "\n"
ROW = "2030-01-02 03:04:05,,,Member list imported," + "é\\udcff" * 500 + ",,front,,,,,,"
TIMEOUT_SECONDS = 60


class EndlessWriter:
    """A replacement for `write_events` that writes until `file.write` raises, and then sets `stopped`."""

    def __init__(self):
        self.character_count, self.stopped = 0, threading.Event()

    def __call__(self, file, *_):
        try:
            while True:
                self.character_count += file.write(LINE)
        finally:
            self.stopped.set()


@pytest.fixture
def client(backend):
    with spawn_console(backend.site) as (_, address), closing(ConsoleClient(backend.site, address)) as client:
        client.sign_in("manager", PASSWORD)
        yield client


def stream_export(client):
    return client.stream("POST", "/log/export", data={"csrf": client.csrf_token})


def test_disconnection_stops_writer_without_traceback(capfd, caplog, backend, client, monkeypatch):
    unraisable_errors = []
    monkeypatch.setattr(sys, "unraisablehook", unraisable_errors.append)
    monkeypatch.setattr(log, "write_events", writer := EndlessWriter())
    with stream_export(client) as response:
        assert ROW.encode() in next(response.iter_bytes(10_000))
    assert writer.stopped.wait(TIMEOUT_SECONDS), "the writer was not stopped"
    wait_until(lambda: backend.state.idle_sites)
    assert client.get("/account").status_code == 200
    assert not unraisable_errors and "Traceback" not in capfd.readouterr().err
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_stalled_reader_blocks_writer_until_timeout(client, monkeypatch):
    monkeypatch.setattr(downloads, "_SEND_TIMEOUT_SECONDS", 2)
    monkeypatch.setattr(log, "write_events", writer := EndlessWriter())
    with stream_export(client) as response:
        assert writer.stopped.wait(TIMEOUT_SECONDS), "the writer did not time out"
        assert writer.character_count < 10**7  # Only the sockets' buffers were filled.
        with pytest.raises(httpx.TransportError):
            response.read()


@pytest.mark.parametrize("line_count", [0, 200])
@pytest.mark.parametrize("error_class", [CorruptDataError, TimeoutError])
def test_failed_download_is_truncated(client, monkeypatch, line_count, error_class):
    def write_then_fail(file, *_):
        file.write(LINE * line_count)
        raise error_class("the log is unreadable")

    monkeypatch.setattr(log, "write_events", write_then_fail)
    with stream_export(client) as response, pytest.raises(httpx.TransportError):
        response.read()


def test_download_of_many_chunks_is_complete(client, monkeypatch):
    monkeypatch.setattr(log, "write_events", lambda file, *_: [file.write(LINE) for _ in range(1000)])
    assert client.post_form("/log/export").text.splitlines()[1:] == [ROW] * 1000
