"""Inputs that assign each node to one of two modes."""

import igraph
import networkx as nx
import pytest
from reference import get_edge_set

from arcvec import read_graph

EXPECTED_EDGES = {("ann", "chess"), ("bob", "chess")}
PAJEK_VERTICES = '*Vertices 5 3\n1 "ann"\n2 "bob"\n3 "cy"\n4 "chess"\n5 "golf"\n'


def create_memberships(graph_type=nx.Graph):
    graph = graph_type()
    graph.add_nodes_from(["chess", "golf"], bipartite=1)
    graph.add_nodes_from(["ann", "bob", "cy"], bipartite=0)
    graph.add_edges_from([("chess", "ann"), ("chess", "bob")])
    return graph


def assert_memberships(graph):
    assert graph.bipartite
    assert get_edge_set(graph) == EXPECTED_EDGES
    assert graph.ids[graph.domain.target_mask].tolist() == ["chess", "golf"]
    assert graph.ids[graph.domain.source_mask].tolist() == ["ann", "bob", "cy"]


@pytest.mark.parametrize("edges", ["*Edges\n1 4\n4 2\n", "*Arcs\n1 4\n2 4\n", "*Edgeslist\n4 1 2\n"])
def test_two_mode_pajek_network_is_two_sided(read_content, edges):
    assert_memberships(read_content(PAJEK_VERTICES + edges))
    assert not read_content(PAJEK_VERTICES + edges, bipartite=False).bipartite


def test_networkx_and_igraph_modes_are_sides():
    assert_memberships(read_graph(create_memberships()))
    graph = igraph.Graph.Bipartite([0, 0, 0, 1, 1], [(0, 3), (3, 1)])
    graph.vs["name"] = ["ann", "bob", "cy", "chess", "golf"]
    assert_memberships(read_graph(graph))


@pytest.mark.parametrize("write", [nx.write_graphml, nx.write_gexf, nx.write_gml])
def test_graph_files_keep_networkx_modes(tmp_path, write):
    write(create_memberships(), tmp_path / "graph")
    assert_memberships(read_graph(tmp_path / "graph"))


def test_directed_edges_keep_their_direction():
    graph = read_graph(create_memberships(nx.DiGraph))
    assert graph.bipartite
    assert get_edge_set(graph) == {("chess", "ann"), ("chess", "bob")}


@pytest.mark.parametrize("edge", [("ann", "bob"), ("ann", "golf"), ("chess", "unlabelled")])
def test_edges_that_contradict_the_modes_keep_one_id_space(edge):
    original = create_memberships(nx.DiGraph)
    original.add_edge(*edge)
    graph = read_graph(original)
    assert not graph.bipartite
    assert get_edge_set(graph) == set(original.edges)
