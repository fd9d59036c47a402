"""Escapes text in output tables, whether they are written to a pipe or to a CSV or TSV file.

Node lookup uses `list_escaped_forms` to recognize an id that was copied from such a table.
"""

import re

CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
# Leading apostrophes are part of the pattern, so that the ids `=x` and `'=x` stay distinct when escaped.
FORMULA_PREFIX = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
HANDLE_OR_NUMBER = re.compile(r"@[\w.@\-]+|[+\-]\d+(\.\d+)?")
# Without quotes, a reader would strip the padding or a byte order mark, or skip the row as a comment.
NEEDS_QUOTES = re.compile(r'["\r\n]|\A\s|\s\Z|\A[#%\ufeff]')
HASHTAG = re.compile(r"#[^\W\d]\w*")  # Not read as a comment, provided that its row is on one line.
# Matches at least every text that a function of this module changes. Valid in both Python and Polars.
MAY_NEED_ESCAPING = re.compile("^[\\s'=+\\-@#%\ufeff]|\\s$|[\",]|" + CONTROL_CHARACTER.pattern)


def escape_control_characters(text: str) -> str:
    return CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text`."""
    return f"'{text}" if FORMULA_PREFIX.match(text) and not HANDLE_OR_NUMBER.fullmatch(text) else text


def unescape_formula(cell: str) -> str:
    """Invert `escape_formula`."""
    return cell[1:] if cell.startswith("'") and escape_formula(cell[1:]) == cell else cell


def format_cell(text: str, separator: str) -> str:
    """Return `text` as a CSV field: with formulas escaped, and quoted where necessary."""
    cell = escape_formula(text)
    return '"' + cell.replace('"', '""') + '"' if separator in cell or NEEDS_QUOTES.search(cell) else cell


def format_piped_cell(text: str) -> str:
    """Return `text` as a TSV field without control characters, since a pipe may end in a terminal."""
    if not MAY_NEED_ESCAPING.search(text) or HASHTAG.fullmatch(text):
        return text
    return format_cell(escape_control_characters(text), "\t")


def list_escaped_forms(text: str) -> set[str]:
    """Return the other strings that `text` can become when an output table is read, with or without CSV parsing."""
    if not MAY_NEED_ESCAPING.search(text):
        return set()
    variants = {text, escape_control_characters(text)}
    forms = {*variants, *map(escape_formula, variants)}
    forms |= {format_cell(variant, separator) for variant in variants for separator in ",\t"}
    return (forms | {re.sub("\r\n?", "\n", form) for form in forms}) - {text}  # The reader normalizes line endings.


def may_be_escaped(text: str) -> bool:
    """Return True for every result of `list_escaped_forms`. False positives are possible."""
    return text.startswith(("'", '"')) or "\\" in text or "\n" in text
