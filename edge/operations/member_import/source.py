"""Decoding a member list, and asking for its encoding if the profile's is wrong."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress

from edge.formats.import_profile import ChoiceError, ImportProfile, Question, Topic
from edge.formats.member_columns import score_header_row
from edge.formats.spreadsheets import DecodingError, NoHeadingsError, Sheet, is_workbook, parse_sheet

# Offered as answers: the encodings in which Excel saves text in Europe and the Americas.
COMMON_ENCODINGS = ("utf-8", "utf-16", "cp1252", "cp1250", "cp1251", "cp1254", "cp1257", "mac-roman")
_NON_ASCII_WORD_PATTERN = re.compile(rb"[A-Za-z ]{0,20}[\x80-\xff][A-Za-z \x80-\xff]{0,20}")


def load_sheet(source: str, content: bytes, profile: ImportProfile, is_encoding_confirmed: bool) -> Sheet:
    """Parse `content`, the file `source`, in the encoding of `profile`. Raise `ChoiceError` if that is wrong.

    A code page decodes almost any bytes, so a saved one would garble a UTF-8 file silently. Such a file is
    refused unless `is_encoding_confirmed` is true. If no heading is known, the fullest row is the header.
    """
    encoding = profile.get_answer("encoding") or "utf-8"
    try:
        if not (is_encoding_confirmed or encoding.startswith("utf") or is_workbook(content)):
            _reject_unicode(source, content, encoding)
        with suppress(NoHeadingsError):
            return parse_sheet(content, source, lambda cells: score_header_row(cells, profile), encoding)
        return parse_sheet(content, source, lambda cells: sum(map(bool, cells)), encoding)
    except DecodingError as error:
        raise ChoiceError(Question(Topic("encoding"), error.problem, (*_iter_samples(content),))) from None


def _reject_unicode(source: str, content: bytes, encoding: str) -> None:
    is_utf8 = not content.isascii() and content.decode(errors="ignore").encode() == content
    if is_utf8 or content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise DecodingError(
            f"{source} is UTF-{8 if is_utf8 else 16} text, but the saved encoding is {encoding}"
        )


def _iter_samples(content: bytes) -> Iterator[str]:
    """Yield the first non-ASCII words of `content` in each of `COMMON_ENCODINGS` that can decode them."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        yield "the file is marked as utf-16"
    elif match := _NON_ASCII_WORD_PATTERN.search(content):
        for encoding in COMMON_ENCODINGS:
            with suppress(UnicodeDecodeError):
                if encoding != "utf-16":
                    yield f"{match[0].decode(encoding).strip()} ({encoding})"
