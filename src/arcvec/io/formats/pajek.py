"""Parse a Pajek .net file into `Edges`.

The readers of NetworkX and igraph are not used because they lose the directions in a file with both arcs (directed)
and edges (undirected).
"""

import html
import re
from collections.abc import Iterator

import numpy as np

from arcvec.io.content import LineError
from arcvec.io.edge_columns import Edges, check_no_column_options
from arcvec.io.options import ReadOptions
from arcvec.io.two_mode import apply_node_modes
from arcvec.utils.memory import check_memory

# The number of leading tokens on a data line that are node numbers. None means all tokens.
ID_COUNT_BY_SECTION = {"*network": 0, "*vertices": 1, "*arcs": 2, "*edges": 2, "*arcslist": None, "*edgeslist": None}
TOKEN = re.compile(r'"([^"]*)"|(\S+)')
STYLE_KEYWORD = re.compile(r"[a-z]{1,2}")  # may appear in the weight's position, such as `c` for color
CHARACTER_CODE = re.compile(r"&#\d{1,5};")  # an escaped character in a label, such as &#233; for é
MEMORY_PER_NODE = 300  # estimated bytes, for the memory check


def read_pajek(text: bytes, options: ReadOptions) -> Edges:
    """Read the file's single network.

    The labels become the node ids if they are unique. Otherwise the node numbers do, and the labels become names.
    """
    check_no_column_options(options)
    labels: dict[int, str] = {}
    rows: list[tuple[int, int, float, bool]] = []  # (source, target, weight, is_undirected)
    section = "*network"
    first_mode_count = 0  # `*Vertices N M` declares a bipartite graph whose first M nodes are one side (mode)
    for line_number, is_heading, tokens in _iter_tokenized_lines(text):
        try:
            if is_heading:
                section = _parse_section(tokens[0], line_number, has_nodes=bool(labels))
                if section == "*vertices":
                    check_memory(MEMORY_PER_NODE * int(tokens[1]), f"a graph of {tokens[1]} nodes", "check that count")
                    labels = {node: str(node) for node in range(1, int(tokens[1]) + 1)}
                    first_mode_count = int(tokens[2]) if tokens[2:] and tokens[2].isdecimal() else 0
                continue
            first_node, *neighbors = map(int, tokens[: ID_COUNT_BY_SECTION[section]])
            if not {first_node, *neighbors} <= labels.keys():
                raise LineError(line_number, f"nodes are numbered from 1 to {len(labels)}")
            if section == "*vertices":
                label = tokens[1] if len(tokens) > 1 else ""
                labels[first_node] = (
                    CHARACTER_CODE.sub(lambda code: html.unescape(code[0]), label) or labels[first_node]
                )
            else:
                weight = 1.0 if section.endswith("list") else _parse_weight(tokens, options)
                rows += [(first_node, neighbor, weight, section.startswith("*edges")) for neighbor in neighbors]
        except LineError:
            raise
        except (ValueError, IndexError) as error:
            raise LineError(line_number, "expected node numbers and an optional non-negative weight") from error
    names = {}
    if len(set(labels.values())) < len(labels):
        names = {str(node): label for node, label in labels.items() if label != str(node)}
        labels = {node: str(node) for node in labels}
    edges = Edges("Pajek", [labels[source] for source, _, _, _ in rows], [labels[target] for _, target, _, _ in rows])
    edges.nodes = list(labels.values())
    edges.names = names
    is_weighted = any(weight != 1 for _, _, weight, _ in rows)
    edges.weights = [weight for _, _, weight, _ in rows] if is_weighted else None
    edges.undirected = np.array([is_undirected for _, _, _, is_undirected in rows], bool)
    return apply_node_modes(edges, {label: node > first_mode_count for node, label in labels.items()}, options)


def _iter_tokenized_lines(text: bytes) -> Iterator[tuple[int, bool, list[str]]]:
    """Yield (line number, is a section heading, tokens) for each line that is neither blank nor a comment."""
    for line_number, line in enumerate(text.decode().split("\n"), 1):
        tokens = [quoted or unquoted for quoted, unquoted in TOKEN.findall(line)]
        if tokens and not tokens[0].startswith("%"):
            yield line_number, tokens[0].startswith("*"), tokens


def _parse_section(heading: str, line_number: int, has_nodes: bool) -> str:
    """Return `heading` in lowercase. Reject an unsupported section, or the start of a second network."""
    section = heading.lower()
    if section not in ID_COUNT_BY_SECTION:
        raise LineError(line_number, f"the Pajek section {heading!r} is not supported")
    if has_nodes and section in ("*network", "*vertices"):
        raise LineError(line_number, "the file holds several networks: save the one to read on its own")
    return section


def _parse_weight(tokens: list[str], options: ReadOptions) -> float:
    """Return the third token as a weight, or 1.0 if it is absent, a style keyword, or disabled by `options.weight`."""
    if len(tokens) < 2:
        raise ValueError(f"an edge needs 2 endpoints, got {len(tokens)}")
    if len(tokens) == 2 or options.weight is False or STYLE_KEYWORD.fullmatch(tokens[2]):
        return 1.0
    if not 0 <= float(tokens[2]) < float("inf"):
        raise ValueError(f"the weight must be finite and non-negative, got {tokens[2]!r}")
    return float(tokens[2])
