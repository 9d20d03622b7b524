"""Consistency of docs/hardware.md with its drawings and the default settings."""

import re
import runpy
from pathlib import Path

import pytest
from gpiozero.pins.mock import MockFactory

from edge.site import Site
from hw.wiring import HEARTBEAT_LIMIT_SECONDS

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
MANUAL_TEXT = (DOCS_DIRECTORY / "hardware.md").read_text("utf-8")
UNIT_MULTIPLIERS = {"Ω": 1, "kΩ": 1e3, "µF": 1e-6, "nF": 1e-9}
VALUE_PATTERN = r"(\d+) (k?Ω|[µn]F)"


def extract_labels(*file_names):
    svg = "".join((DOCS_DIRECTORY / "drawings" / file_name).read_text("utf-8") for file_name in file_names)
    return [" ".join(re.sub("<.*?>", " ", text).split()) for text in re.findall("<text.*?</text>", svg, re.S)]


def parse_designators(text):
    """Return the component designators in `text`, with ranges such as "R17 to R19" expanded."""
    matches = re.findall(r"\b(R|C|D|Q|K|U|LED|BZ|PS)(\d+)(?: to [A-Z]+(\d+))?", text)
    return {
        f"{prefix}{number}"
        for prefix, first_number, last_number in matches
        for number in range(int(first_number), int(last_number or first_number) + 1)
    }


def parse_parts_list():
    table = MANUAL_TEXT.split("## Parts")[1].split("\n## ")[0]
    return {
        designator: description
        for designator_cell, description in re.findall(r"^\|(.*?)\|(.*?)\|", table, re.M)
        for designator in parse_designators(designator_cell)
    }


def parse_component_value(text):
    number, unit = re.search(VALUE_PATTERN, text).groups()
    return int(number) * UNIT_MULTIPLIERS[unit]


def test_pin_table_and_schematic_match_default_pins(tmp_path):
    with Site.create(tmp_path) as site:
        pins = site.config.box.pins.model_dump()
    header_pins = {
        name: next(MockFactory().board_info.find_pin(gpio))[1].number for name, gpio in pins.items()
    }
    expected = {(name, str(gpio), str(header_pins[name])) for name, gpio in pins.items()}
    assert {row[::-1] for row in re.findall(r"^\| (\d+) \| (\d+) \| `(\w+)`", MANUAL_TEXT, re.M)} == expected
    assert (
        set(re.findall(r"(\w+): GPIO (\d+), pin (\d+)", "\n".join(extract_labels("schematic.svg"))))
        == expected
    )


def test_parts_list_matches_schematic_values():
    labels = extract_labels("schematic.svg", "locks.svg")
    assert parse_designators("\n".join(labels)) == parse_parts_list().keys()
    for designator in (designator for designator in parse_parts_list() if designator[0] in "RC"):
        (label,) = (label for label in labels if label.startswith(f"{designator} "))
        expected_value = parse_component_value(parse_parts_list()[designator])
        assert parse_component_value(label) == expected_value, designator


def test_rc_timer_exceeds_heartbeat_limit_and_expires_within_two_seconds():
    timer_tau, holdup_tau = (
        parse_component_value(parse_parts_list()[resistor])
        * parse_component_value(parse_parts_list()[capacitor])
        for resistor, capacitor in (("R2", "C1"), ("R4", "C2"))
    )
    # The time for the gate of the MOSFET Q1 to fall from 3 V to its minimum threshold voltage.
    gate_fall_seconds = 1.6 * holdup_tau * 1.15
    assert 0.45 * timer_tau * 0.89 > HEARTBEAT_LIMIT_SECONDS
    assert 0.55 * timer_tau * 1.11 + gate_fall_seconds == pytest.approx(1.8, abs=0.05)


def test_box_svg_matches_generator_output():
    render_svg = runpy.run_path(str(DOCS_DIRECTORY / "drawings/box.py"))["render_svg"]
    assert render_svg() == (DOCS_DIRECTORY / "drawings/box.svg").read_text("utf-8")
