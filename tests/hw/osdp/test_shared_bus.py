"""Tests of the OSDP reader on a bus that it shares with a libosdp control panel and other devices.

Latency is measured in loop iterations.
"""

import os
import select
import tty
from contextlib import ExitStack, closing

import osdp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hw.osdp.cards import Card
from hw.osdp.packets import PacketFilter
from hw.osdp.reader import OsdpReader
from tests.support.polling import wait_until

READER_ADDRESS, KEY = 1, bytes(range(1, 17))
SECURE_FLAGS, LOG_LEVEL = [osdp.LibFlag.EnforceSecure], osdp.LogLevel.Emergency
POLL_PACKET = bytes.fromhex("ff5301080004 60 ba00")  # To address 1, with a CRC.
OTHER_ADDRESS_POLL_PACKET = bytes.fromhex("ff530207000060 44")  # To address 2, with a checksum.


class BusChannel(osdp.Channel):
    def __init__(self, bus):
        self.bus, self.receive_buffer = bus, b""
        bus.channels.append(self)

    def read(self, max_bytes):
        data, self.receive_buffer = self.receive_buffer[:max_bytes], self.receive_buffer[max_bytes:]
        return data

    def write(self, data):
        self.bus.broadcast_data(bytes(data), self)
        return len(data)

    def flush(self):
        self.receive_buffer = b""

    def close(self):
        pass


class SimulatedBus:
    def __init__(self, exit_stack, other_device_count, baud):
        self.channels, self.is_reader_polled, self.reply_latencies = [], False, []
        self.master_fd, slave_fd = os.openpty()
        tty.setraw(slave_fd)
        for fd in (self.master_fd, slave_fd):
            exit_stack.callback(os.close, fd)
        self.reader = exit_stack.enter_context(
            closing(OsdpReader(os.ttyname(slave_fd), baud, READER_ADDRESS, KEY, print))
        )
        panel_channel, addresses = BusChannel(self), range(2, 2 + other_device_count)
        self.panel = osdp.ControlPanel(
            [
                osdp.PDInfo(address, panel_channel, scbk=KEY, flags=SECURE_FLAGS)
                for address in (READER_ADDRESS, *addresses)
            ],
            LOG_LEVEL,
        )
        self.other_devices = [
            osdp.PeripheralDevice(
                osdp.PDInfo(address, BusChannel(self), scbk=KEY, flags=SECURE_FLAGS),
                osdp.PDCapabilities([]),
                LOG_LEVEL,
            )
            for address in addresses
        ]

    def broadcast_data(self, data, source):
        for channel in self.channels:
            channel.receive_buffer += data * (channel is not source)
        if source:
            os.write(self.master_fd, data)
            self.is_reader_polled = data[2] == READER_ADDRESS

    def run_poll_cycle(self):
        """Run the panel and the other devices until the reader is polled, and only then run the reader."""
        for _ in range(50):
            self.panel.ctx.refresh()
            for device in self.other_devices * 3:
                device.ctx.refresh()
            if self.is_reader_polled:
                self.serve_reader()
                break

    def serve_reader(self):
        for iteration_count in range(1, 200):
            self.reader.process_commands()
            if select.select([self.master_fd], [], [], 0.02)[0]:
                self.reply_latencies.append(iteration_count)
                self.is_reader_polled = False
                self.broadcast_data(os.read(self.master_fd, 4096), None)
                break


@pytest.mark.parametrize("baud", [9600, 230400])
def test_reader_on_shared_bus_replies_immediately_and_ignores_corrupt_packets(baud):
    with ExitStack() as exit_stack:
        bus = SimulatedBus(exit_stack, 15, baud)
        wait_until(lambda: bus.run_poll_cycle() or all(map(bus.panel.is_sc_active, range(1, 17))))
        for noise in (
            OTHER_ADDRESS_POLL_PACKET[:-1] + b"\0",
            b"\x53\x02\xe8\x03\x04" + bytes(995),
            b"\x53\x01\xf0\x00",
        ):
            os.write(bus.master_fd, noise)
            for _ in range(5):
                bus.reader.process_commands()
            assert bus.reader.is_secure
        bus.reader.submit_read(Card.from_text("26:12:3456"), deadline=float("inf"))
        wait_until(lambda: bus.run_poll_cycle() or bus.panel.get_event(READER_ADDRESS, -1))
        assert sorted(bus.reply_latencies)[len(bus.reply_latencies) // 2] == 1


@settings(derandomize=True, deadline=None)
@given(prefix=st.binary(max_size=600), split_index=st.integers(0, len(POLL_PACKET) - 1))
def test_filter_extracts_fragmented_command_once_after_any_prefix(prefix, split_index):
    packet_filter = PacketFilter(READER_ADDRESS)
    assert [
        packet_filter.extract_command(chunk)
        for chunk in (prefix + POLL_PACKET[:split_index], POLL_PACKET[split_index:], b"")
    ] == [b"", POLL_PACKET, b""]


def test_filter_drops_command_followed_by_another_packet():
    assert PacketFilter(READER_ADDRESS).extract_command(POLL_PACKET + OTHER_ADDRESS_POLL_PACKET) == b""
    assert (
        PacketFilter(2).extract_command(POLL_PACKET + OTHER_ADDRESS_POLL_PACKET + b"\0")
        == OTHER_ADDRESS_POLL_PACKET
    )


def test_filter_accepts_only_own_and_broadcast_addresses():
    polls = [
        bytes([0x53, destination, 7, 0, 0, 0x60, -(0xBA + destination) % 256]) for destination in range(128)
    ]
    for address in range(127):
        assert [poll[1] for poll in polls if PacketFilter(address).extract_command(poll)] == [address, 0x7F]
