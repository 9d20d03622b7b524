"""An OSDP peripheral device that requires the secure channel. The access panel cannot control the relay."""

import time
from collections.abc import Callable
from typing import Any

import osdp
from osdp import Capability, commands, events

from hw.osdp.cards import CARD_FORMATS, Card
from hw.osdp.indicators import IndicatorState
from hw.osdp.serial_port import SerialChannel

_CAPABILITIES = [
    (Capability.CardDataFormat, 1, 0),  # An array of bits
    (Capability.LEDControl, 4, 1),  # Timed; red, green and amber
    (Capability.AudibleControl, 2, 1),  # Timed
]


class _UnthreadedDevice(osdp.PeripheralDevice):  # type: ignore[misc]
    def stop(self) -> None:
        """Do nothing. The library's thread is never started, so only `process_commands` replies to polls."""


class OsdpReader:
    """An OSDP card reader for use by one thread, which must call `process_commands` at least every 50 ms.

    `store_key` must persist a key that the panel has set, or raise OSError.
    """

    def __init__(
        self, port: str, baud: int, address: int, key: bytes, store_key: Callable[[bytes], None]
    ) -> None:
        self.indicators = IndicatorState()
        self._is_tampered = False
        # The tamper state last reported to the panel, or None if that report failed.
        self._reported_tamper_state: bool | None = False
        self.was_read_sent: bool | None = None  # The last card read's outcome, or None while it is pending.
        self._read_deadline = 0.0
        self._store_key = store_key
        self._channel = SerialChannel(port, baud, address)
        self._device = _UnthreadedDevice(
            osdp.PDInfo(address, self._channel, scbk=key, flags=[osdp.LibFlag.EnforceSecure], baud_rate=baud),
            osdp.PDCapabilities(_CAPABILITIES),
            osdp.LogLevel.Emergency,
            self._handle_command,
            self._handle_completion,
        )

    @property
    def is_secure(self) -> bool:
        """Whether the secure channel is active: a panel has polled with the key in the last 8 seconds."""
        return bool(self._device.is_sc_active())

    @property
    def is_reply_lost(self) -> bool:
        """Whether the panel requested a retransmission of a card read after the read's deadline.

        The retransmission was suppressed, so the secure channel must be restarted.
        """
        return self._channel.has_suppressed_reply

    def process_commands(self, before_reply: Callable[[], None] = lambda: None) -> None:
        """Reply to a pending command, if any. `before_reply` is called first, and may call `submit_read`."""
        if self._channel.receive_command():
            before_reply()
        was_pending = self.was_read_sent is None
        self._device.ctx.refresh()
        if was_pending and self.was_read_sent:
            self._channel.set_reply_deadline(self._read_deadline)
        while self._device.get_command(timeout=-1):  # Drain libosdp's unbounded queue of command copies.
            pass
        self._channel.raise_if_failed()

    def submit_read(self, card: Card, deadline: float) -> None:
        """Queue a read of `card` as the reply to the panel's next poll.

        The read is not retransmitted after the monotonic time `deadline`. libosdp queues an unsent read
        indefinitely, so the caller must expire the read with `cancel_read`.
        """
        self._read_deadline = deadline
        card_format = CARD_FORMATS[card.format]
        osdp_format = osdp.CardFormat.Wiegand if card_format.parities else osdp.CardFormat.Unspecified
        card_read = events.CardRead(
            format=osdp_format,
            data=card_format.encode(card.facility, card.number),
            bits=card_format.bit_count,
        )
        self.was_read_sent = None if self._device.submit_event(card_read) else False

    def cancel_read(self) -> None:
        self._device.flush_events()

    def report_tamper(self, is_tampered: bool) -> None:
        self._is_tampered = is_tampered
        if self.is_secure and is_tampered != self._reported_tamper_state:
            self._reported_tamper_state = is_tampered
            self._device.submit_event(
                events.Status(type=osdp.StatusReportType.Local, report=self._encode_local_status())
            )

    def close(self) -> None:
        self._device.teardown()
        self._channel.close()

    def _encode_local_status(self) -> bytes:
        return bytes([self._is_tampered, False])  # The second byte is the power failure flag.

    def _handle_completion(self, event: Any, status: Any) -> None:
        if isinstance(event, events.CardRead):
            self.was_read_sent = status == osdp.CompletionStatus.Ok
        elif status != osdp.CompletionStatus.Ok:
            self._reported_tamper_state = None

    def _handle_command(self, command: Any) -> Any:
        match command:
            case commands.LED():
                self.indicators.apply_led_command(command, time.monotonic())
            case commands.Buzzer():
                self.indicators.apply_buzzer_command(command, time.monotonic())
            case commands.Status(type=osdp.StatusReportType.Local):
                return commands.Status(type=command.type, report=self._encode_local_status())
            case commands.Keyset():
                try:
                    self._store_key(command.data)
                except OSError:
                    raise osdp.NakError(osdp.NakCode.Record) from None
            case _:
                raise osdp.NakError(osdp.NakCode.Record)
        return None
