import pytest

from hw.keypad import MAX_CODE_LENGTH, CodeReader


def collect_codes(keys):
    reader, codes = CodeReader(), []
    reader.set_listener(lambda keypad_input: codes.append(keypad_input.code))
    for key in keys.split():
        reader.handle_key(f"KEY_{key}", 0)
    return codes


@pytest.mark.parametrize(
    ("keys", "expected_codes"),
    [
        ("1 KP2 F ENTER 0 0 7 KPENTER", ["12F", "007"]),
        ("1 2 KPASTERISK 3 ENTER 4 BACKSPACE 5 ENTER", ["3", "5"]),
        ("ENTER F1 NUMLOCK ENTER 1 2", []),
    ],
)
def test_key_presses_are_parsed_into_codes(keys, expected_codes):
    assert collect_codes(keys) == expected_codes


def test_overlong_input_is_bounded_but_not_truncated_to_valid_length():
    assert collect_codes("1 " * 1000 + "ENTER") == ["1" * (MAX_CODE_LENGTH + 1)]


def test_partial_code_is_discarded_after_timeout(monkeypatch):
    reader, codes = CodeReader(), []
    reader.set_listener(lambda keypad_input: codes.append(keypad_input.code))
    with monkeypatch.context() as patch:
        patch.setattr("hw.keypad.time.monotonic", lambda: -60.0)
        reader.handle_key("KEY_9", 0)
    for key in ("KEY_1", "KEY_ENTER"):
        reader.handle_key(key, 0)
    assert codes == ["1"]


def test_listener_exception_does_not_stop_reader(box, caplog):
    box.code_reader.set_listener(lambda keypad_input: int(keypad_input.code))
    box.sim.type_code("12ab")
    assert "12AB" not in caplog.text
    codes = []
    box.code_reader.set_listener(lambda keypad_input: codes.append(keypad_input.code))
    box.sim.type_code("34")
    assert codes == ["34"]


def test_simulated_keypad_ignores_spaces_and_dashes(box):
    codes = []
    box.code_reader.set_listener(lambda keypad_input: codes.append(keypad_input.code))
    box.sim.type_code("48 15-16")
    assert codes == ["481516"]
