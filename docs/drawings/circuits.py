"""Draw schematic.svg and locks.svg.

Run this script after changing a default GPIO pin. It requires the `drawings` extra.
"""

from itertools import pairwise
from pathlib import Path

import schemdraw
import schemdraw.elements as parts
from gpiozero.pins.mock import MockFactory

from edge.domain.settings.box import NEW_BOX_SETTINGS, PinSettings

OUTPUT_DIRECTORY = Path(__file__).parent
PINS = PinSettings(
    side=NEW_BOX_SETTINGS["box.pins.side"], infrared=NEW_BOX_SETTINGS["box.pins.infrared"]
).model_dump()
BOARD = MockFactory().board_info


def create_drawing(file_name):
    return schemdraw.Drawing(
        file=str(OUTPUT_DIRECTORY / file_name),
        show=False,
        canvas="svg",
        fontsize=11,
        bgcolor="white",
        lw=1.4,
        margin=0.8,
    )


def draw_text(x, y, text, font_size=11, align="left"):
    parts.Label().at((x, y)).right().label(text, halign=align, fontsize=font_size)


def draw_wire(*points):
    for start, end in pairwise(points):
        parts.Line().endpoints(start, end)


def draw_junction(x, y):
    parts.Dot().at((x, y))


def draw_ground(x, y):
    parts.Ground().at((x, y)).right()


def draw_rail(x, y, name):
    parts.Vdd().at((x, y)).right().label(name)


def draw_horizontal(component, x1, x2, y, name):
    component.endpoints((x1, y), (x2, y))
    draw_text((x1 + x2) / 2, y + 0.7, name, align="center")


def draw_vertical(component, x, y1, y2, name):
    component.endpoints((x, y1), (x, y2))
    draw_text(x + 0.45, (y1 + y2) / 2, name)


def draw_to_ground(component, x, y, name):
    draw_vertical(component, x, y, y - 2, name)
    draw_junction(x, y)
    draw_ground(x, y - 2)


def draw_gpio(x, y, name):
    """Draw the header pin of the pin setting `name` at (`x`, `y`), labelled with its GPIO and pin numbers."""
    _, pin = next(iter(BOARD.find_pin(PINS[name])))
    parts.Dot(open=True).at((x, y))
    draw_text(x - 0.3, y, f"{name}: GPIO {PINS[name]}, pin {pin.number}", align="right")


def draw_mosfet(x, y, name):
    """Draw the MOSFET `name` with its gate at (`x`, `y`) and its source grounded.

    Return the position of its drain.
    """
    fet = parts.NFet().reverse().right().anchor("gate").at((x, y))
    draw_text(fet.drain.x + 0.2, y, f"{name}\nAO3400A")
    draw_ground(*fet.source)
    return fet.drain


def draw_timer(y, section, name, pin_numbers, pull_down_label, resistor_label, capacitor_label):
    """Draw one monostable of the 74HC123 timer U1, with its output at (12, `y`).

    `section` is "A" or "B". `name` is the pin setting of the GPIO that triggers the monostable. `pin_numbers`
    are U1's pins for /RD, /A, B, Rext/Cext, Cext and Q, in that order.
    """
    reset_pin, a_pin, b_pin, rc_pin, c_pin, q_pin = pin_numbers
    draw_gpio(0, y, name)
    draw_wire((0, y), (7, y))
    draw_to_ground(parts.Resistor(), 1, y, f"{pull_down_label}\n10 kΩ")
    draw_wire((7, y - 2.5), (11, y - 2.5), (11, y + 1), (7, y + 1), (7, y - 2.5))
    draw_text(9.6, y - 1.6, f"U1{section}\n74HC123D", align="center")
    for y_offset, label, pin_number in ((0, "/RD", reset_pin), (1, "B", b_pin), (2, "/A", a_pin)):
        draw_text(7.15, y - y_offset, label)
        draw_text(6.8, y - y_offset + 0.3, str(pin_number), 9, "right")
    draw_wire((7, y - 1), (5.5, y - 1))
    draw_text(5.4, y - 1, "+3.3 V", align="right")
    draw_wire((7, y - 2), (6, y - 2))
    draw_ground(6, y - 2)
    for x, label, pin_number in ((7.9, "Rext/Cext", rc_pin), (10.3, "Cext", c_pin)):
        draw_text(x, y + 0.6, label, 9, "center")
        draw_text(x + 0.15, y + 1.3, str(pin_number), 9)
        draw_wire((x, y + 1), (x, y + 2.2))
        draw_junction(x, y + 2.2)
    draw_horizontal(parts.Capacitor(), 7.9, 10.3, y + 2.2, capacitor_label)
    draw_horizontal(parts.Resistor(), 5.2, 7.9, y + 2.2, resistor_label)
    draw_wire((5.2, y + 2.2), (4.4, y + 2.2))
    draw_rail(4.4, y + 2.2, "+3.3 V")
    draw_wire((10.3, y + 2.2), (11.8, y + 2.2))
    draw_ground(11.8, y + 2.2)
    draw_text(10.85, y, "Q", align="right")
    draw_text(11.15, y + 0.3, str(q_pin), 9)
    draw_wire((11, y), (12, y))


def draw_led_string(drain, led_count, label, resistor_label):
    """Draw `led_count` LEDs and a resistor in series, from +12 V on the right to the position `drain`.

    `label` is the text for the LEDs, and `resistor_label` the text for the resistor.
    """
    x, y = drain.x + 1, drain.y + 0.6
    draw_wire(drain, (drain.x, y), (x, y))
    for index in range(led_count):
        parts.LED().endpoints((x + 1.5 * (index + 1), y), (x + 1.5 * index, y))
    end_x = x + 1.5 * led_count
    draw_text((x + end_x) / 2, y + 0.9, label, align="center")
    draw_horizontal(parts.Resistor(), end_x, end_x + 4, y, resistor_label)
    draw_rail(end_x + 4, y, "+12 V")


def draw_driver(y, name, pull_down_label, series_label, fet_label):
    """Draw a low-side MOSFET driver at `y` for the pin setting `name`, and return its drain's position."""
    draw_gpio(0, y, name)
    draw_wire((0, y), (2.5, y))
    draw_to_ground(parts.Resistor(), 1, y, f"{pull_down_label}\n10 kΩ")
    draw_horizontal(parts.Resistor(), 2.5, 5.5, y, f"{series_label} 330 Ω")
    return draw_mosfet(5.5, y, fet_label)


def draw_relay_circuit(y):
    draw_text(-5, y + 4, "Relay, through the heartbeat timer", 14)
    draw_timer(y, "A", "relay", (3, 1, 2, 15, 14, 13), "R1", "R2 270 kΩ", "C1 10 µF")
    draw_horizontal(parts.Resistor(), 12, 14.2, y, "R3 330 Ω")
    draw_horizontal(parts.Schottky(), 14.2, 16.2, y, "D1 BAT85")
    draw_wire((16.2, y), (20.5, y))
    draw_to_ground(parts.Capacitor(), 16.6, y, "C2\n470 nF")
    draw_to_ground(parts.Resistor(), 19, y, "R4\n150 kΩ")
    x, drain_y = draw_mosfet(20.5, y, "Q1")
    draw_vertical(parts.Inductor2(), x, drain_y + 2.4, drain_y, "K1 coil\npins 2, 5")
    draw_vertical(parts.Diode(), x + 3, drain_y, drain_y + 2.4, "D2\n1N4007")
    for row_y in (drain_y, drain_y + 2.4):
        draw_wire((x, row_y), (x + 3, row_y))
        draw_junction(x, row_y)
    draw_rail(x, drain_y + 2.4, "+12 V")


def draw_light_circuits(y):
    draw_text(-5, y + 4, "Blue LEDs, through their time limit", 14)
    draw_timer(y, "B", "blue", (11, 9, 10, 7, 6, 5), "R5", "R6 220 kΩ", "C3 10 µF")
    draw_horizontal(parts.Resistor(), 12, 14.2, y, "R7 330 Ω")
    draw_wire((14.2, y), (16.3, y))
    draw_to_ground(parts.Resistor(), 14.6, y, "R8\n10 kΩ")
    draw_led_string(draw_mosfet(16.3, y, "Q2"), 2, "LED1, LED2 blue", "R9 22 Ω")
    draw_text(-5, y - 4.5, "White LEDs in two banks", 14)
    draw_led_string(
        draw_driver(y - 7.5, "white", "R10", "R11", "Q3"), 3, "LED3 to LED5, first bank", "R12 10 Ω"
    )
    draw_led_string(
        draw_driver(y - 13, "side", "R13", "R14", "Q4"), 3, "LED6 to LED8, second bank", "R15 10 Ω"
    )


def draw_infrared_circuit(y):
    draw_text(-5, y + 3, "Infrared LEDs, which R22 holds to a safe steady level", 14)
    draw_led_string(draw_driver(y, "infrared", "R20", "R21", "Q6"), 2, "LED10, LED11 850 nm", "R22 47 Ω")


def draw_indicators(y):
    draw_text(-5, y + 2.5, "Buzzer", 14)
    x, drain_y = draw_driver(y, "buzzer", "R16", "R17", "Q5")
    draw_wire((x, drain_y), (x, drain_y + 0.6), (x + 2, drain_y + 0.6))
    draw_horizontal(parts.RBox(), x + 2, x + 5, drain_y + 0.6, "BZ1")
    draw_rail(x + 5, drain_y + 0.6, "+12 V")
    draw_text(-5, y - 4, "Status LED", 14)
    for row_y, name, resistor in ((y - 5.5, "green", "R18"), (y - 7.5, "red", "R19")):
        draw_gpio(0, row_y, name)
        draw_horizontal(parts.Resistor(), 0, 3, row_y, f"{resistor} 330 Ω")
        parts.LED().endpoints((3, row_y), (6, row_y))
        draw_text(4.5, row_y - 0.8, f"LED9 {name}", align="center")
    draw_wire((6, y - 5.5), (6, y - 7.5))
    draw_junction(6, y - 7.5)
    draw_ground(6, y - 7.5)


def draw_inputs(x, y):
    draw_text(x - 5, y + 1.5, "Inputs, each optional, shown at rest", 14)
    for row, name in enumerate(("exit", "door", "fire", "tamper", "proximity")):
        row_y = y - 1.3 * row
        draw_gpio(x, row_y, name)
        parts.Button(nc=name in ("door", "fire", "tamper")).endpoints((x, row_y), (x + 2.5, row_y))
        if row:
            draw_wire((x + 2.5, row_y + 1.3), (x + 2.5, row_y))
            draw_junction(x + 2.5, row_y)
    draw_ground(x + 2.5, row_y)


def draw_power_supply(x, y):
    draw_text(x, y + 1.6, "Power and the common ground", 14)
    draw_rail(x + 1, y, "+3.3 V: Pi pin 1")
    draw_vertical(parts.Capacitor(), x + 1, y, y - 2, "C4 100 nF, from\nU1 pin 16 to pin 8")
    draw_rail(x + 7, y, "+12 V: PS1")
    draw_vertical(parts.Capacitor2(polar=True), x + 7, y, y - 2, "C5 470 µF")
    draw_wire((x + 1, y - 2), (x + 7, y - 2))
    draw_junction(x + 4, y - 2)
    draw_ground(x + 4, y - 2)
    draw_text(
        x,
        y - 3.6,
        "Join PS1's minus, U1 pin 8, the Pi's pin 6 and every\nother ground at one point, beside C5.",
    )


def draw_lock_circuit(y, title, contacts, name):
    """Draw a lock labelled `name` in series with `contacts`, a list of (label, is_normally_closed).

    The circuit's top wire is at `y`, under the heading `title`.
    """
    draw_text(0, y + 2.3, title, 14)
    draw_vertical(parts.Battery(), 0, y, y - 3, "The lock's\nown supply")
    draw_text(-0.6, y - 0.5, "+")
    draw_wire((0, y), (1, y))
    width = 14 / len(contacts)
    for index, (label, is_normally_closed) in enumerate(contacts):
        draw_horizontal(
            parts.Button(nc=is_normally_closed), 1 + index * width, 1 + (index + 1) * width, y, ""
        )
        draw_text(1 + (index + 0.5) * width, y + 1.1, label, align="center")
    draw_vertical(parts.Inductor2(), 16, y, y - 3, name)
    draw_vertical(parts.Diode(), 19, y - 3, y, "D3 1N4007")
    draw_wire((15, y), (19, y))
    draw_wire((0, y - 3), (19, y - 3))
    draw_junction(16, y)
    draw_junction(16, y - 3)


if __name__ == "__main__":
    with create_drawing("schematic.svg"):
        draw_relay_circuit(0)
        draw_light_circuits(-8.5)
        draw_infrared_circuit(-28.5)
        draw_indicators(-35)
        draw_inputs(23, -36)
        draw_power_supply(18, -21.5)
    with create_drawing("locks.svg"):
        draw_lock_circuit(
            0, "A strike: power releases it", [("K1, normally open\npins 1 and 3", False)], "Strike"
        )
        closed_labels = (
            "Fire panel\nnormally closed",
            "Break glass\nnormally closed",
            "Exit button\nnormally closed",
        )
        series_contacts = [(label, True) for label in (*closed_labels, "K1, normally closed\npins 1 and 4")]
        draw_lock_circuit(
            -7.5, "A magnetic lock: power holds it, and each contact can cut it", series_contacts, "Magnet"
        )
