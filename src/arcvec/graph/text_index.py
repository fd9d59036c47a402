"""Substring search that ignores case, accents and spacing, for finding nodes by name or id."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from zlib import crc32

import numpy as np

from arcvec.graph.csr import convert_lengths_to_offsets
from arcvec.graph.text_folding import fold_text

TERMINATOR = b"\0"
MAX_CHECKED_TEXTS = 20_000  # matches of a query's longest word that are checked for its other words


def normalize_search_text(text: str) -> bytes:
    """Return `text` as UTF-8, with case and accents folded, and whitespace and NUL collapsed to single spaces."""
    return " ".join(fold_text(text).replace("\0", " ").split()).encode(errors="replace")


class TextIndex:
    """Normalized texts in one NUL-separated buffer, which a search scans at memory bandwidth.

    Each search gives the indices of the matching texts, in ascending order.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        normalized_texts = list(map(normalize_search_text, texts))
        self._buffer = TERMINATOR.join([b"", *normalized_texts, b""])
        # The offset of the TERMINATOR before each text, and of the final one.
        self._offsets = convert_lengths_to_offsets(
            np.fromiter(map(len, normalized_texts), np.int64, len(normalized_texts)) + 1
        )

    def find_exact(self, text: str) -> list[int]:
        if not (query := normalize_search_text(text)):
            return []
        return [
            index
            for index in np.flatnonzero(self._checksums == crc32(query)).tolist()
            if self._get_text(index) == query
        ]

    def find_prefix(self, text: str) -> Iterator[int]:
        return self._iter_matches(TERMINATOR, normalize_search_text(text))

    def find_word_prefix(self, text: str) -> Iterator[int]:
        """Yield the texts in which a word other than the first starts with `text`."""
        return self._iter_matches(b" ", normalize_search_text(text))

    def find_substring(self, text: str) -> Iterator[int]:
        return self._iter_matches(b"", normalize_search_text(text))

    def find_all_words(self, text: str) -> Iterator[int]:
        """Yield the texts that contain all words of `text`, in any order. For one word, use `find_substring`."""
        words = sorted(normalize_search_text(text).split(), key=len)
        if len(words) < 2:
            return iter(())
        indices = islice(self._iter_matches(b"", words.pop()), MAX_CHECKED_TEXTS)
        return (index for index in indices if all(map(self._get_text(index).__contains__, words)))

    def _iter_matches(self, delimiter: bytes, query: bytes) -> Iterator[int]:
        """Yield the index of each text that contains `delimiter + query`, once. An empty `query` matches nothing."""
        start = 0
        while query and (offset := self._buffer.find(delimiter + query, start)) >= 0:
            index = int(self._offsets.searchsorted(offset, "right")) - 1
            yield index
            start = int(self._offsets[index + 1])

    def _get_text(self, index: int) -> bytes:
        return self._buffer[self._offsets[index] + 1 : self._offsets[index + 1]]

    @cached_property
    def _checksums(self) -> np.ndarray:
        return np.fromiter(map(crc32, self._buffer.split(TERMINATOR)[1:-1]), np.uint32)
