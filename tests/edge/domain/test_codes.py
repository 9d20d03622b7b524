import pytest

from edge.domain.codes import clean_code
from edge.errors import HandgateError


def test_clean_code_normalises_to_keypad_format():
    assert [clean_code(input_text) for input_text in ("48 15-16\r\n", "04a2b9c1")] == ["481516", "04A2B9C1"]


@pytest.mark.parametrize("input_text", ["48151", "123456", "999999", "121212", "4815#16", "7" + "1" * 64])
def test_clean_code_rejects_weak_or_invalid_code_without_echoing_it(input_text):
    with pytest.raises(HandgateError) as exc_info:
        clean_code(input_text)
    assert input_text not in str(exc_info.value)
