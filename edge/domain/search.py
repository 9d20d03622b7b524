"""Accent-insensitive substring search and fuzzy search, for finding people by name."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from heapq import nsmallest
from itertools import compress
from operator import not_

from edge.domain.names import to_name_key

# Letters that have no Unicode decomposition into a base letter and a combining accent.
_ASCII_TRANSLATION = str.maketrans(
    dict(zip("øłđðħ\u0131", "olddhi", strict=True)) | {"æ": "ae", "œ": "oe", "þ": "th", "'": ""}
)
_MAX_QUERY_WORDS = 8
_MIN_SIMILARITY = 70  # Percent.


def tokenize_text(text: str) -> list[str]:
    """Split `text` into lower-case words, with accents and ASCII punctuation removed."""
    key = to_name_key(text)
    if not key.isascii():
        characters = (
            character
            for character in unicodedata.normalize("NFD", key)
            if not unicodedata.combining(character)
        )
        key = unicodedata.normalize("NFC", "".join(characters))
    return re.findall(r"[^\s!-/:-@[-`{-~]+", key.translate(_ASCII_TRANSLATION))


def normalise_text(text: str) -> str:
    return " ".join(tokenize_text(text))


def find_matches(
    query: str, texts: Mapping[str, str], normalised_texts: Mapping[str, str] | None = None
) -> list[str]:
    """Return the keys of the `texts` that contain every word of `query` as a substring, in any order.

    `normalised_texts` optionally supplies the precomputed `normalise_text` of each text.
    """
    if not (query_words := tokenize_text(query)):
        return [key for key, text in texts.items() if query in text]
    normalised_texts = normalised_texts or {key: normalise_text(text) for key, text in texts.items()}
    keys = [key for key, text in normalised_texts.items() if query_words[0] in text]
    for word in set(query_words[1:]):
        keys = [key for key in keys if word in normalised_texts[key]]
    return keys


def find_fuzzy_matches(
    query: str,
    texts: Mapping[str, str],
    limit: int = 5,
    normalised_texts: Mapping[str, str] | None = None,
    vocabulary: Iterable[str] | None = None,
) -> list[str]:
    """Return up to `limit` keys of the `texts` that approximately match `query`, best match first.

    A text matches if, for each word of `query`, the text contains a similar word. `normalised_texts`
    optionally supplies the precomputed `normalise_text` of each text, and `vocabulary` their distinct words.
    """
    normalised_texts = normalised_texts or {key: normalise_text(text) for key, text in texts.items()}
    ranks: dict[str, int] = {}  # For each text that matches so far, the sum of its best words' ranks.
    # The last word is usually a family name, which leaves the fewest texts for the other words to search.
    for word in reversed(tokenize_text(query)[:_MAX_QUERY_WORDS]):
        if vocabulary is None or ranks:
            vocabulary = set(" ".join(normalised_texts.values()).split())
        if not (similar_words := _find_similar_words(word, vocabulary)):
            return []
        word_ranks = {candidate: rank for rank, candidate in enumerate(similar_words)}
        are_unrelated = map(set(similar_words).isdisjoint, map(str.split, normalised_texts.values()))
        ranks = {
            key: ranks.get(key, 0) + min(map(word_ranks.__getitem__, word_ranks.keys() & text.split()))
            for key, text in compress(normalised_texts.items(), map(not_, are_unrelated))
        }
        normalised_texts = {key: normalised_texts[key] for key in ranks}
    return [
        key
        for _, _, key in nsmallest(limit, zip(ranks.values(), normalised_texts.values(), ranks, strict=False))
    ]


def _find_similar_words(word: str, vocabulary: Iterable[str]) -> list[str]:
    """Return up to 20 words of `vocabulary` that are similar to `word`, most similar first."""
    from rapidfuzz import fuzz, process

    matches = process.extract(
        word, list(vocabulary), scorer=fuzz.ratio, score_cutoff=_MIN_SIMILARITY, limit=20
    )
    # Equal scores are ordered by the word, because the vocabulary's order is arbitrary.
    return [match[0] for match in sorted(matches, key=lambda match: (-match[1], match[0]))]
