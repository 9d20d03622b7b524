"""A TLS proxy that makes a real broker slow: it delays retained messages and PUBACK packets."""

import asyncio
import ssl
import threading
from contextlib import closing, contextmanager, suppress

from edge.tools.broker import HOST

_PUBLISH, _PUBACK, _SUBSCRIBE, _SUBACK = 3, 4, 8, 9
_NOT_AUTHORIZED = 0x87


class DelayingProxy:
    """`max_inflight_count` is the largest number of unacknowledged messages that the client has sent.

    A subscription whose last filter ends in `refused_suffix` is answered as "Not authorized". Mosquitto's
    acl_file never refuses a subscription, but other brokers do.
    """

    def __init__(self, broker, delay_seconds, refused_suffix=None):
        self._refused_suffix, self._refused_ids = refused_suffix, set()
        self._broker, self._delay_seconds = broker, delay_seconds
        self._inflight_count = self.max_inflight_count = 0

    @contextmanager
    def listen(self):
        """Run the proxy on another thread, and yield its port."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._broker.certificate)
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            server = runner.run(asyncio.start_server(self._serve_client, "127.0.0.1", 0, ssl=context))
            loop = runner.get_loop()
            thread = threading.Thread(target=loop.run_forever)
            thread.start()
            try:
                yield server.sockets[0].getsockname()[1]
            finally:
                loop.call_soon_threadsafe(loop.stop)
                thread.join()
                server.close()

    async def _serve_client(self, client_reader, client_writer):
        context = ssl.create_default_context(cafile=self._broker.certificate)
        broker_reader, broker_writer = await asyncio.open_connection(
            "127.0.0.1", self._broker.port, ssl=context, server_hostname=HOST
        )
        with closing(client_writer), closing(broker_writer):
            await asyncio.gather(
                self._forward_requests(client_reader, broker_writer),
                self._forward_replies(broker_reader, client_writer),
            )

    async def _forward_requests(self, reader, writer):
        async for packet in _read_packets(reader):
            self._inflight_count += packet[0] >> 4 == _PUBLISH
            self.max_inflight_count = max(self.max_inflight_count, self._inflight_count)
            is_subscription = packet[0] >> 4 == _SUBSCRIBE
            if is_subscription and self._refused_suffix and packet[:-1].endswith(self._refused_suffix):
                self._refused_ids.add(_get_packet_id(packet))
            writer.write(packet)

    async def _forward_replies(self, reader, writer):
        def send_packet(packet):
            self._inflight_count -= packet[0] >> 4 == _PUBACK
            writer.write(packet)

        async for packet in _read_packets(reader):
            packet_type, is_retained = packet[0] >> 4, packet[0] & 1
            if packet_type == _SUBACK and _get_packet_id(packet) in self._refused_ids:
                send_packet(packet[:-1] + bytes([_NOT_AUTHORIZED]))
            elif packet_type == _PUBACK or (packet_type == _PUBLISH and is_retained):
                asyncio.get_running_loop().call_later(self._delay_seconds, send_packet, packet)
            else:
                send_packet(packet)


def _get_packet_id(packet):
    """Return the id of a SUBSCRIBE or SUBACK `packet`, which follows the variable-length header."""
    offset = next(index for index in range(1, 5) if packet[index] < 0x80) + 1
    return packet[offset : offset + 2]


async def _read_packets(reader):
    with suppress(asyncio.IncompleteReadError, OSError):
        while True:
            header = await reader.readexactly(2)
            while header[-1] & 0x80:
                header += await reader.readexactly(1)
            length = sum((byte & 0x7F) << 7 * index for index, byte in enumerate(header[1:]))
            yield header + await reader.readexactly(length)
