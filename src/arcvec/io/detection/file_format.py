"""Detect a file's format from the signature at the start of its content, so that the reader can select a parser."""

import re

from arcvec.errors import InputError, SettingError, format_option
from arcvec.io.content import read_bytes, to_utf8
from arcvec.io.options import ReadOptions
from arcvec.utils.files import PathLike

LEADING_COMMENTS = rb"(?:(?:[#%]|//)[^\n]*+|\s++)*+"
BINARY_FORMATS = {
    "Parquet": rb"PAR1.{0,999}?\0",
    "Arrow": rb"ARROW1\0|\xff\xff\xff\xff...\0",  # the IPC file format, or the IPC stream format
    "Excel": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
}
XML_SIGNATURE = rb"(\xef\xbb\xbf)?\s*<(\?xml|!--|!DOCTYPE (?!html)|graphml\b|gexf\b)"
TEXT_FORMATS = {
    "XML": XML_SIGNATURE,
    "Matrix Market": rb"%+MatrixMarket",
    "Pajek": LEADING_COMMENTS + rb"\*(vertices|network)\b",
    "GML": rb"(?:(?:#|Creator\s|Version\s)[^\n]*+|\s++)*+graph\s*\[",
    "JSON": rb'\s*(\{\s*"|\[\s*(\{\s*"|\[\s*["\d-]|\]\s*$)|\[\s*["\d-][^\n\]]*,[^\n\]]*\][ \t]*(\n|$))',
}

CONVERT_HINT = "which arcvec does not read: convert it to an edge list or GraphML"
EXTRACT_HINT = "which arcvec does not read: extract it first"
PYTHON_HINT = "load it in Python, and pass the edges to arcvec.read_graph"
UNSUPPORTED_BINARY_FORMATS = {
    rb'.{8}\{"__metadata__"': "a model, not a file of edges",
    rb"\x28\xb5\x2f\xfd": f"compressed with zstd, {EXTRACT_HINT}",
    rb".{257}ustar[\0 ]": f"a tar archive, {EXTRACT_HINT}",
    rb"7z\xbc\xaf|Rar!\x1a": f"a 7z or RAR archive, {EXTRACT_HINT}",
    rb"\x93NUMPY": f"a NumPy array: {PYTHON_HINT}",
    rb"\x80[\x02-\x05]": f"a pickle: {PYTHON_HINT}",
    rb"\x89HDF|MATLAB \d\.\d MAT": f"an HDF5 or MATLAB file: {PYTHON_HINT}",
    rb"SQLite format 3\0": "an SQLite database: export the edges as CSV",
}
UNSUPPORTED_TEXT_FORMATS = {
    rb"version https://\S*git-lfs": "a Git LFS pointer, not the data: fetch that with `git lfs pull`",
    rb"\s*<(!DOCTYPE html|html\b)": "an HTML page, not the data: download the raw file",
    LEADING_COMMENTS
    + rb'(/\*.*?\*/\s*)?(strict\s+)?(di)?graph(\s+("[^"]*"|[\w.]+))?\s*\{': f"a Graphviz DOT file, {CONVERT_HINT}",
    LEADING_COMMENTS + rb"(node|edge)def>": f"a GDF file, {CONVERT_HINT}",
    rb"\s*dl[\s,]+n[rcm]?\s*=": f"a UCINET DL file, {CONVERT_HINT}",
    rb"(?:c\b[^\n]*+\n)*+p [a-z]+ \d+ \d+\s": f"a DIMACS file, {CONVERT_HINT}",
    rb"\s*\*(node|tie) data": f"a VNA file, {CONVERT_HINT}",
    LEADING_COMMENTS + rb"LEDA\.GRAPH|\s*\(tlp ": f"a LEDA or Tulip file, {CONVERT_HINT}",
    LEADING_COMMENTS + rb"(@prefix\s|(<[^>\s]+>|_:\w+) <[^>\s]+> [^\n]+ \.\n)": f"an RDF file, {CONVERT_HINT}",
    rb"(?:\d+(?: [^\n]*+)?\n){1,100000}+#[ \t]*\n\d+ \d+": f"a TGF file, {CONVERT_HINT}",
}


def open_file(
    path: PathLike, options: ReadOptions, previous_encoding: str | None = None
) -> tuple[str, bytes, str | None]:
    """Read `path`, and return the format's name, the content and the source encoding. Text is converted to UTF-8.

    `previous_encoding`, from a previous file, is used unless `options` has an encoding or the content is valid UTF-8.
    """
    return detect_and_decode(read_bytes(path), path, options, previous_encoding)


def detect_and_decode(
    content: bytes, path: PathLike, options: ReadOptions, previous_encoding: str | None
) -> tuple[str, bytes, str | None]:
    """Implement `open_file` for `content` that is already in memory. `path` is used only in error messages."""
    if unsupported := _match_signature(UNSUPPORTED_BINARY_FORMATS, content):
        raise InputError(f"it is {unsupported}")
    format = _match_format(BINARY_FORMATS, content)
    encoding = options.encoding or (previous_encoding if previous_encoding and not _is_utf8(content) else None)
    if format is None and not encoding and re.match(XML_SIGNATURE, content, re.IGNORECASE):
        format = "XML"  # not decoded here, because XML declares its own encoding
    if format is None:
        content = to_utf8(content, encoding)
        format = _match_format(TEXT_FORMATS, content) or "text"
    if options.delimiter is not None and format == "JSON":
        format = "text"
    if (
        format == "text"
        and options.delimiter is None
        and (unsupported := _match_signature(UNSUPPORTED_TEXT_FORMATS, content))
    ):
        raise InputError(f"it is {unsupported}")
    if options.skip and format not in ("text", "Excel"):
        raise SettingError(
            f"{format_option('skip')} applies only to text tables and Excel sheets, but {path} is {format}"
        )
    return format, content, encoding


def _is_utf8(content: bytes) -> bool:
    return b"\0" not in content and content.decode(errors="ignore").encode() == content


def _match_format(signatures: dict[str, bytes], content: bytes) -> str | None:
    return _match_signature({signature: name for name, signature in signatures.items()}, content)


def _match_signature(labels: dict[bytes, str], content: bytes) -> str | None:
    """Return the label of the first regular expression in `labels` that matches the start of `content`, or None."""
    matches = (label for signature, label in labels.items() if re.match(signature, content, re.IGNORECASE | re.DOTALL))
    return next(matches, None)
