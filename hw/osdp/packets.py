"""Extraction of this reader's commands from the traffic on a shared bus.

libosdp consumes one packet per call, whatever its address, and closes the secure channel on any corrupt or
oversized packet. This module therefore passes libosdp only complete commands that are addressed to this
reader.
"""

import binascii
import re

_MARK_BYTE, _START_OF_MESSAGE, _BROADCAST_ADDRESS = b"\xff", b"\x53", 0x7F
_MIN_PACKET_BYTES, _MAX_PACKET_BYTES = 7, 256  # The maximum is libosdp's, and includes the mark byte.
_CRC_FLAG, _CRC_SEED = 0x04, 0x1D0F


class PacketFilter:
    def __init__(self, address: int) -> None:
        addresses = re.escape(bytes([address, _BROADCAST_ADDRESS]))
        # The groups capture the low byte of the length and the control byte.
        self._header_pattern = re.compile(b"(?=%s[%s](.)\0(.))" % (_START_OF_MESSAGE, addresses), re.DOTALL)
        self._buffer = b""

    def extract_command(self, received_bytes: bytes) -> bytes:
        """Buffer `received_bytes`, and return the command that needs a reply, or b"" if there is none.

        A command that is followed by another packet is dropped: the access panel has stopped waiting, and a
        late reply would collide with other traffic.
        """
        buffer = self._buffer = (self._buffer + received_bytes)[-2 * _MAX_PACKET_BYTES :]
        for header in self._header_pattern.finditer(buffer):
            start, length, control_byte = header.start(), ord(header[1]), ord(header[2])
            packet, trailing_bytes = buffer[start : start + length], buffer[start + length :]
            if (
                len(packet) == length >= _MIN_PACKET_BYTES
                and _START_OF_MESSAGE not in trailing_bytes
                and _is_checksum_valid(packet, control_byte)
            ):
                self._buffer = b""
                # Keep the mark byte, because libosdp adds it to a reply only if the command included it.
                return _MARK_BYTE * buffer[:start].endswith(_MARK_BYTE) + packet
        return b""


def _is_checksum_valid(packet: bytes, control_byte: int) -> bool:
    if control_byte & _CRC_FLAG:
        return binascii.crc_hqx(packet[:-2], _CRC_SEED) == int.from_bytes(packet[-2:], "little")
    return sum(packet) % 256 == 0
