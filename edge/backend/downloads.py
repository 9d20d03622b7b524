"""Streaming the output of a blocking writer function as a response."""

import io
from collections.abc import Callable
from contextlib import suppress
from typing import TextIO, cast

import anyio
import anyio.from_thread
import anyio.to_thread
from fastapi.responses import StreamingResponse
from starlette.types import Message, Send

_CHUNK_CHARACTERS = 1 << 16
# If a client stops reading, the download's thread and `Site` are released after this timeout.
_SEND_TIMEOUT_SECONDS = 120


class Download(StreamingResponse):
    """A chunked UTF-8 response whose text `write_content` writes, on a thread of its own.

    The writer blocks while the client is not reading, so memory use is bounded. If the writer raises, the
    final chunk is never sent, and the client receives a truncated response. If the client disconnects, the
    writer is cancelled at the next chunk.
    """

    def __init__(self, write_content: Callable[[TextIO], object], media_type: str) -> None:
        super().__init__((), media_type=media_type)
        self._write_content = write_content

    async def stream_response(self, send: Send) -> None:
        async def send_with_timeout(message: Message) -> None:
            with anyio.fail_after(_SEND_TIMEOUT_SECONDS):
                await send(message)

        def send_chunk(text: str, is_last: bool = False) -> None:
            anyio.from_thread.check_cancelled()
            body = text.encode(errors="backslashreplace")
            message = {"type": "http.response.body", "body": body, "more_body": not is_last}
            anyio.from_thread.run(send_with_timeout, message)

        def write_body() -> None:
            self._write_content(cast(TextIO, writer := _ChunkWriter(send_chunk)))
            send_chunk(writer.buffer.getvalue(), is_last=True)

        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        with suppress(TimeoutError):  # uvicorn closes the connection of an incomplete response.
            # With the default limiter, slow downloads could occupy all the threads that endpoints run on.
            await anyio.to_thread.run_sync(write_body, limiter=anyio.CapacityLimiter(1))


class _ChunkWriter:
    """A text sink that passes each full chunk to `send_chunk`.

    `io.TextIOWrapper` is unsuitable: it flushes on garbage collection, and that flush raises after a
    disconnection.
    """

    def __init__(self, send_chunk: Callable[[str], None]) -> None:
        self._send_chunk = send_chunk
        self.buffer = io.StringIO()

    def write(self, text: str) -> int:
        self.buffer.write(text)
        if self.buffer.tell() >= _CHUNK_CHARACTERS:
            self._send_chunk(self.buffer.getvalue())
            self.buffer = io.StringIO()
        return len(text)
