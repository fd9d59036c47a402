"""Parse a GML file into `Edges`. NetworkX's parser is not used because it reads the weight 5e-05 as 5."""

import html
import re
from typing import Any

from arcvec.errors import InputError
from arcvec.io.content import MEMORY_HINT, LineError
from arcvec.io.edge_columns import Edges
from arcvec.io.formats.xml_graphs import (
    MAX_NESTING,
    MEMORY_PER_BYTE,
    NESTING_LIMIT_MESSAGE,
    build_markup_edges,
    get_single_graph,
)
from arcvec.io.options import ReadOptions
from arcvec.io.two_mode import MODE_ATTRIBUTE, apply_node_modes
from arcvec.utils.memory import check_memory

WHITESPACE_OR_COMMENT = r"(?:\s|#[^\n]*+)*+"
# Matches a key with its value or opening bracket, a closing bracket, or the end of the file.
TOKEN = re.compile(
    rf'{WHITESPACE_OR_COMMENT}(?:([A-Za-z_]\w*+){WHITESPACE_OR_COMMENT}("[^"]*"|\[|[^\s\[\]"]+)|(\])|\Z)'
)
ENTITY = re.compile(r"&#?\w+;")

Block = list[tuple[str, Any]]  # (key, value) pairs; keys may repeat, and a value is a string or a nested block


def read_gml(text: bytes, options: ReadOptions) -> Edges:
    """Read the file's single graph.

    The labels become the node ids if all are present and unique. Otherwise the GML ids do, and the labels become names.
    """
    check_memory(MEMORY_PER_BYTE * len(text), "reading the GML file", MEMORY_HINT)
    graph = get_single_graph(_get_child_blocks(_parse_gml(text.decode()), "graph"))
    if any(_get_child_blocks(node, "graph") for node in _get_child_blocks(graph, "node")):
        raise InputError("it has a graph nested in a node, which GML does not define")
    nodes = list(map(_get_scalar_values, _get_child_blocks(graph, "node")))
    ids: dict[Any, Any] = {node["id"]: node.get("label") for node in nodes if "id" in node}
    if len(ids) < len(nodes):
        raise InputError(
            f"each GML node needs a unique id, but its {len(nodes):,} nodes have {len(ids):,} distinct ids"
        )
    if not all(ids.values()) or len(set(ids.values())) < len(ids):
        ids = {node: node for node in ids}
    names = {ids[node["id"]]: node.get("name") or node.get("label", "") for node in nodes}

    rows = []
    for attributes in map(_get_scalar_values, _get_child_blocks(graph, "edge")):
        source, target = attributes.pop("source", None), attributes.pop("target", None)
        if source not in ids or target not in ids:
            raise InputError(f"the edge from {source} to {target} names a node that the file does not define")
        rows.append((ids[source], ids[target], attributes))
    edges = build_markup_edges("GML", rows, options)
    edges.nodes = list(ids.values())
    edges.names = names
    edges.undirected = _get_scalar_values(graph).get("directed", "0") == "0"
    return apply_node_modes(edges, {ids[node["id"]]: node.get(MODE_ATTRIBUTE) for node in nodes}, options)


def _get_child_blocks(block: Block, block_key: str) -> list[Block]:
    return [value for key, value in block if key == block_key and isinstance(value, list)]


def _get_scalar_values(block: Block) -> dict[str, Any]:
    return {key: value for key, value in block if isinstance(value, str)}


def _parse_gml(text: str) -> Block:
    """Return the top-level block. Raise `LineError` for invalid syntax or unbalanced brackets."""
    open_blocks: list[Block] = [[]]
    offset = 0
    while token := TOKEN.match(text, offset):
        key, value, closing_bracket = token.groups()
        if not token.lastindex and len(open_blocks) == 1:
            return open_blocks[0]
        if value == "[":
            if len(open_blocks) > MAX_NESTING:
                raise InputError(NESTING_LIMIT_MESSAGE)
            open_blocks[-1].append((key, child_block := Block()))
            open_blocks.append(child_block)
        elif value:
            open_blocks[-1].append((key, ENTITY.sub(lambda entity: html.unescape(entity[0]), value.strip('"'))))
        elif closing_bracket and len(open_blocks) > 1:
            open_blocks.pop()
        else:
            break
        offset = token.end()
    raise LineError(text.count("\n", 0, offset) + 1, "it cannot be read as GML after this: it is cut short or damaged")
