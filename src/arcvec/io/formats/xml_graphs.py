"""Parse GraphML and GEXF files into `Edges`, following their specifications.

NetworkX and igraph are not used because both lose edges or directions.
"""

from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from arcvec.errors import InputError, format_option
from arcvec.io.content import MEMORY_HINT
from arcvec.io.detection.column_names import NAME_NAMES
from arcvec.io.edge_columns import Edges, convert_attributed_edges
from arcvec.io.options import ReadOptions
from arcvec.io.two_mode import MODE_ATTRIBUTE, apply_node_modes
from arcvec.utils.memory import check_memory

MAX_NESTING = 100  # levels of XML elements, GML blocks or JSON brackets
NESTING_LIMIT_MESSAGE = f"it is nested deeper than the limit of {MAX_NESTING} levels"
MEMORY_PER_BYTE = 25  # estimated bytes of memory per input byte, for the memory check
# Keyed by the values of GraphML's `edgedefault` and `directed`, and of GEXF's `defaultedgetype` and `type`.
IS_UNDIRECTED = {
    **dict.fromkeys(("directed", "true", "1"), False),
    **dict.fromkeys(("undirected", "mutual", "false", "0"), True),
}

AttributedEdge = tuple[str, str, dict[str, Any]]  # (source id, target id, attributes)


def read_xml(content: bytes, options: ReadOptions) -> Edges:
    """Read the single graph of a GraphML or GEXF file, with its node names and per-edge directions."""
    check_memory(MEMORY_PER_BYTE * len(content), "reading the XML file", MEMORY_HINT)
    root = _parse_xml(content, "utf-8" if options.encoding else None)
    if root.tag not in ("graphml", "gexf"):
        raise InputError(f"it is XML, but neither GraphML nor GEXF: its root is {root.tag!r}")
    graph = get_single_graph(root.findall("graph"))
    if root.tag == "graphml":
        format, nodes, rows = "GraphML", _find_graphml_nodes(graph), list(_iter_graphml_edges(root, graph))
    else:
        format, nodes, rows = "GEXF", graph.findall(".//nodes/node"), list(_iter_gexf_edges(graph, options))
    edges = build_markup_edges(format, [edge for edge, _ in rows], options)
    edges.nodes = [_get_required_attribute(node, "id") for node in nodes]
    names = _read_graphml_names(root, nodes) if root.tag == "graphml" else [node.get("label", "") for node in nodes]
    edges.names = dict(zip(edges.nodes, map(str.strip, names), strict=True))
    edges.undirected = np.array([undirected for _, undirected in rows], bool)
    modes = _read_node_modes(root, nodes)
    return apply_node_modes(edges, dict(zip(edges.nodes, modes, strict=False)), options)


def _read_node_modes(root: Element, nodes: list[Element]) -> list[str | None]:
    """Return each node's value of `MODE_ATTRIBUTE`, or an empty list if the file does not declare that attribute."""
    if (key := root.find(f"key[@for='node'][@attr.name='{MODE_ATTRIBUTE}']")) is not None:
        return [{data.get("key"): data.text for data in node.findall("data")}.get(key.get("id")) for node in nodes]
    if (key := root.find(f"graph/attributes[@class='node']/attribute[@title='{MODE_ATTRIBUTE}']")) is not None:
        rows = ({value.get("for"): value.get("value") for value in node.findall("attvalues/*")} for node in nodes)
        return [row.get(key.get("id")) for row in rows]
    return []


def get_single_graph(graphs: list[Any]) -> Any:
    if len(graphs) != 1:
        raise InputError(f"it holds {len(graphs)} graphs" + ": save the one to read on its own" * bool(graphs))
    return graphs[0]


def build_markup_edges(format: str, edges: list[AttributedEdge], options: ReadOptions) -> Edges:
    """Convert attributed edges to `Edges`. The default weight attribute is `weight` or `value`, ignoring case."""
    names = sorted({name for *_, attributes in edges for name in attributes})
    default_weight_names = tuple(
        name for weight_name in ("weight", "value") for name in names if name.lower() == weight_name
    )
    return convert_attributed_edges(format, edges, options, default_weight_names)


def _parse_xml(content: bytes, encoding: str | None) -> Element:
    """Return the root element, with namespace prefixes removed from the tags.

    Entity declarations and nesting beyond `MAX_NESTING` are rejected because the file size does not bound their cost.
    """
    parser, builder, depth = expat.ParserCreate(encoding), TreeBuilder(), 0

    def start_element(name: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth += 1
        if depth > MAX_NESTING:
            raise InputError(NESTING_LIMIT_MESSAGE)
        builder.start(name.rpartition(":")[2], attributes)

    def end_element(name: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(name.rpartition(":")[2])

    def reject_entity(*declaration: Any) -> None:
        raise InputError("it declares XML entities, which are not supported")

    parser.StartElementHandler = start_element
    parser.EndElementHandler = end_element
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = reject_entity
    try:
        parser.Parse(content, True)
    except InputError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise InputError(f"it cannot be read as XML: {error}") from error
    return builder.close()


def _get_required_attribute(element: Element, name: str) -> str:
    if name not in element.attrib:
        raise InputError(f"an element <{element.tag}> lacks the required attribute {name!r}")
    return element.attrib[name]


def _is_undirected(direction: str) -> bool:
    if direction.strip().lower() not in IS_UNDIRECTED:
        raise InputError(f"the edge direction is {direction!r}, expected one of {', '.join(IS_UNDIRECTED)}")
    return IS_UNDIRECTED[direction.strip().lower()]


def _iter_nested_graphs(graph: Element) -> Iterator[Element]:
    """Yield `graph` and all graphs nested in its nodes and edges, whose elements belong to the top-level graph."""
    yield graph
    for nested_graph in (*graph.findall("node/graph"), *graph.findall("edge/graph")):
        yield from _iter_nested_graphs(nested_graph)


def _find_graphml_nodes(graph: Element) -> list[Element]:
    return [node for subgraph in _iter_nested_graphs(graph) for node in subgraph.findall("node")]


def _read_graphml_names(root: Element, nodes: list[Element]) -> list[str]:
    """Return each node's value of the first declared attribute of `NAME_NAMES`, or else its yEd label, or ""."""
    keys = [key for key in root.findall("key") if key.get("for", "all") in ("node", "all")]
    key_id_by_title = {key.get("attr.name", key.get("id", "")).casefold(): key.get("id") for key in keys}
    name_key_id = next((key_id_by_title[title] for title in NAME_NAMES if title in key_id_by_title), None)

    def get_node_name(node: Element) -> str:
        name = next((data.text for data in node.findall("data") if data.get("key") == name_key_id), None)
        return name or node.findtext("data/*/NodeLabel", "")

    return list(map(get_node_name, nodes))


def _iter_graphml_edges(root: Element, graph: Element) -> Iterator[tuple[AttributedEdge, bool]]:
    """Yield (edge, is_undirected) for the edges of all nested graphs, with the declared attribute defaults applied."""
    keys = [key for key in root.findall("key") if key.get("for", "all") in ("edge", "all")]
    names = {key.get("id"): key.get("attr.name") or _get_required_attribute(key, "id") for key in keys}
    defaults = {names[key.get("id")]: text for key in keys if (text := key.findtext("default", "").strip())}
    for subgraph in _iter_nested_graphs(graph):
        for unsupported in "hyperedge", "locator", "node/locator":
            if subgraph.find(unsupported) is not None:
                raise InputError(f"it has a GraphML <{unsupported.removeprefix('node/')}>, which is not supported")
        default_direction = subgraph.get("edgedefault") or graph.get("edgedefault", "undirected")
        for edge in subgraph.findall("edge"):
            values = ((data.get("key"), (data.text or "").strip()) for data in edge.findall("data"))
            attributes = defaults | {names.get(key, str(key)): text for key, text in values if text}
            endpoints = _get_required_attribute(edge, "source"), _get_required_attribute(edge, "target")
            yield (*endpoints, attributes), _is_undirected(edge.get("directed", default_direction))


def _iter_gexf_edges(graph: Element, options: ReadOptions) -> Iterator[tuple[AttributedEdge, bool]]:
    """Yield (edge, is_undirected). XML attributes such as `start` and `timestamp` become edge attributes too."""
    keys = graph.findall("attributes[@class='edge']/attribute")
    names = {key.get("id"): key.get("title") or _get_required_attribute(key, "id") for key in keys}
    defaults = {names[key.get("id")]: text for key in keys if (text := key.findtext("default", "").strip())}
    weight_name = "weight" if options.weight in (None, True) else str(options.weight).lower()
    for edge in graph.findall(".//edges/edge"):
        attributes = defaults | {name: text for name, text in edge.items() if name not in ("source", "target")}
        values = [(value.get("for") or value.get("id"), value.get("value")) for value in edge.findall("attvalues/*")]
        named_values = [(names.get(key, str(key)), text) for key, text in values]
        if len({text for name, text in named_values if name.lower() == weight_name}) > 1:
            raise InputError(
                f"an edge's weight changes over time: {format_option('weight', False)} reads the edges without weights"
            )
        direction = edge.get("type") or graph.get("defaultedgetype", "undirected")
        endpoints = _get_required_attribute(edge, "source"), _get_required_attribute(edge, "target")
        yield (*endpoints, attributes | dict(named_values)), _is_undirected(direction)
