"""Tokenizers that split attribute text and text queries into the tokens that `terms` hashes.

A saved attribute index stores the tokens' hashes, so the output of an existing tokenizer must never change.
"""

import re
import unicodedata
from enum import IntEnum
from itertools import pairwise

from arcvec.graph.text_folding import compile_unicode_pattern, fold_text

ASCII_WORD = re.compile("[a-z0-9]+")
# Patterns for `compile_unicode_pattern`. An unspaced letter belongs to a script that is written without spaces.
UNSPACED_LETTER = r"[\p{L}&&[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
SPACED_LETTER = rf"[[\p{{L}}\p{{N}}]--{UNSPACED_LETTER}]"
WORD_OR_UNSPACED_RUN = rf"((?:{SPACED_LETTER}\p{{M}}*)+)|((?:{UNSPACED_LETTER}\p{{M}}*)+)"
LETTER_WITH_MARKS = r"\P{M}\p{M}*"
KANA_AND_HAN = "\u3040-\u30ff\u3400-\u9fff"
WORD_WITHOUT_MARKS = re.compile(rf"[{KANA_AND_HAN}]|[^\W_{KANA_AND_HAN}]+")


class Tokenizer(IntEnum):
    """A tokenizer version, whose value is stored in model files.

    Text queries use the tokenizer that built the model's index.
    """

    WITHOUT_MARKS = 0  # drops each Unicode combining mark, or splits the word at it
    WITH_MARKS = 1

    def split_text(self, text: str) -> list[str]:
        if text.isascii():
            return ASCII_WORD.findall(text.lower())
        return _split_with_marks(text) if self is Tokenizer.WITH_MARKS else _split_without_marks(text)


DEFAULT_TOKENIZER = Tokenizer.WITH_MARKS


def _split_with_marks(text: str) -> list[str]:
    """Return the folded words, and the character unigrams and bigrams of scripts that are written without spaces."""
    tokens = []
    for word, unspaced_run in compile_unicode_pattern(WORD_OR_UNSPACED_RUN).findall(fold_text(text)):
        if word:
            tokens.append(word)
        else:
            characters = compile_unicode_pattern(LETTER_WITH_MARKS).findall(unspaced_run)
            tokens += [*characters, *map("".join, pairwise(characters))]
    return tokens


def _split_without_marks(text: str) -> list[str]:
    """Return the lowercase words without combining marks. Each kana or Han character is a separate token."""
    decomposed = unicodedata.normalize("NFKD", text.lower())
    return WORD_WITHOUT_MARKS.findall("".join(char for char in decomposed if not unicodedata.combining(char)))
