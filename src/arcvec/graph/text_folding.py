"""Case and accent folding, shared by the name search and the attribute tokenizer.

Saved attribute indexes hold hashes of folded words, so a change to `fold_text` needs a new `Tokenizer`.
"""

import re
import unicodedata
from functools import cache
from typing import Any

# The marks that writers commonly omit, in NFKD text. All other marks distinguish words: Indic and Thai vowel signs,
# Japanese voicing marks, the breve of Cyrillic short i.
OPTIONAL_MARKS = (
    r"(?<=[\p{Latin}\p{Greek}\p{Hebrew}\p{Arabic}\p{Syriac}\s])\p{Mn}+"
    r"|(?<=[аеєиіоуыэюя])[\u0300\u0301]|(?<=е)\u0308"  # Cyrillic stress marks, and the diaeresis of io
    r"|[\p{Default_Ignorable_Code_Point}\u0640]"  # joiners, soft hyphens, variation selectors, Arabic tatweel
)
# Latin letters without a Unicode decomposition. The character names of most give their ASCII spelling.
LATIN_CODE_POINTS = range(0xE0, 0x2B0)
LATIN_LETTER_NAME = r"LATIN SMALL (?:LETTER|LIGATURE) (?:DOTLESS |OPEN )?([A-Z]{1,2})(?: WITH .+| BAR)?"
OTHER_REPLACEMENTS = {"ð": "d", "þ": "th", "ŋ": "n", "ə": "e", "\N{ZERO WIDTH SPACE}": " "}


def fold_text(text: str) -> str:
    """Return `text` in NFC and lower case, without optional marks, and with Latin letters spelled in ASCII.

    >>> fold_text("Łódź, Straße, Ærø"), fold_text("ｶﾞﾗｽ")
    ('lodz, strasse, aero', 'ガラス')
    """
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text).casefold().translate(_build_replacement_table())
    return unicodedata.normalize("NFC", compile_unicode_pattern(OPTIONAL_MARKS).sub("", decomposed))


@cache
def compile_unicode_pattern(pattern: str) -> Any:
    """Compile a `pattern` with Unicode properties and set operations, which `re` does not support."""
    import regex  # imported on first use, since ASCII text does not need it

    return regex.compile(pattern, regex.VERSION1)


@cache
def _build_replacement_table() -> dict[int, str]:
    matches = {code: re.fullmatch(LATIN_LETTER_NAME, unicodedata.name(chr(code))) for code in LATIN_CODE_POINTS}
    return {code: match[1].lower() for code, match in matches.items() if match} | str.maketrans(OTHER_REPLACEMENTS)
