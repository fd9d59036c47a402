"""Every filter, compared with a dense NumPy reference. A new ranking mode needs only an entry in `RANKING_MODES`."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, strategies as st

import arcvec
from arcvec.graph.graph import Graph

# The options that select each ranking mode in `recommend` and `score`.
RANKING_MODES = {"vectors": {"by": "vectors"}, "ranker": {"by": "ranker"}}
GRAPH_KINDS = "social", "citations", "two id spaces", "one id space"
NODE_COUNT, UNKNOWN_ID = 60, 999


class FilterCase:
    """A small timed model with one isolated node, and its dense reference matrices, indexed by row."""

    def __init__(self, kind):
        rng = np.random.default_rng(0)
        sources, targets = rng.integers(NODE_COUNT, size=(2, 5 * NODE_COUNT))
        times = rng.integers(20, size=5 * NODE_COUNT) + sources // 3
        self.links_run_back, self.is_two_sided = kind == "citations", "id space" in kind
        if self.links_run_back:
            sources, targets = np.maximum(sources, targets), np.minimum(sources, targets)
            times = sources // 2
        elif kind == "one id space":
            sources, targets = sources // 2 * 2, targets // 2 * 2 + 1
        self.graph = Graph.from_edges(
            sources, targets, times=times, nodes=[NODE_COUNT], bipartite=kind == "two id spaces"
        )
        self.embedding = arcvec.ArcVec(8, epochs=3).fit(self.graph).embedding_
        self.adjacency, self.ids = self.graph.adjacency().toarray() > 0, self.graph.ids
        first_times = np.full(self.adjacency.shape, np.inf)
        first_times[self.adjacency] = self.graph.times
        self.dates = np.minimum(first_times.min(axis=0), first_times.min(axis=1))
        if self.links_run_back:
            self.dates = np.where(self.adjacency.any(axis=1), first_times.min(axis=1), self.dates)
        is_target = self.adjacency.any(axis=0)
        self.is_source, self.is_target = (~is_target, is_target) if self.is_two_sided else (self.ids >= 0,) * 2

    def compute_scores(self, mode):
        scores = np.full(self.adjacency.shape, -np.inf)
        rows = np.nonzero(np.outer(self.is_source, self.is_target) & ~np.eye(len(scores), dtype=bool))
        scores[rows] = self.embedding.score(self.ids[rows[0]], self.ids[rows[1]], **RANKING_MODES[mode])
        return scores

    def compute_allowed_mask(self, candidates, exclude, before, direction="out"):
        """Return the mask of the pairs that the filters allow, indexed by query node and result."""
        allowed = ~np.eye(len(self.ids), dtype=bool)
        for source, target in exclude or ():
            allowed[np.ix_(self.ids == source, self.ids == target)] = False
        allowed = allowed.T if direction == "in" else allowed
        if candidates is not None:
            allowed &= np.isin(self.ids, candidates)
        return allowed if before is None else allowed & (self.dates < before)


@pytest.fixture(scope="module", params=GRAPH_KINDS)
def case(request):
    return FilterCase(request.param)


ids = st.sampled_from([*range(NODE_COUNT + 1), UNKNOWN_ID])
filters = st.fixed_dictionaries(
    {
        "candidates": st.none() | st.lists(ids, max_size=40),
        "exclude": st.none() | st.lists(st.tuples(ids, ids), max_size=200),
        "before": st.none() | st.integers(0, 30),
    }
)
# The sizes are below and above the threshold of the search path for few queries.
query_nodes = st.lists(ids, max_size=4) | st.lists(ids, min_size=25, max_size=40)


def assert_top_k(matches, ids, scores, k):
    """Assert that `matches` are the top `k` of `ids` by `scores`, which is −∞ for excluded nodes."""
    by_id = {node: score for node, score in zip(ids.tolist(), scores, strict=True) if score > -np.inf}
    assert len({match.id for match in matches}) == len(matches)
    expected = sorted(by_id.values(), reverse=True)[:k]
    np.testing.assert_allclose([by_id[match.id] for match in matches], expected, atol=1e-4)
    np.testing.assert_allclose([match.score for match in matches], expected, atol=1e-4)


@pytest.mark.parametrize(("mode", "direction"), [("vectors", "out"), ("vectors", "in"), ("ranker", "out")])
@given(query_nodes, st.integers(1, 70), filters, st.booleans(), st.booleans(), st.sampled_from(["skip", "popular"]))
def test_recommend_returns_the_top_k_that_the_filters_allow(
    case, mode, direction, nodes, k, filters, new_only, keep_known, unknown
):
    options = filters | {"direction": direction, "new_only": new_only, "keep_known": keep_known, "unknown": unknown}
    results = case.embedding.recommend(nodes, k, **options, **RANKING_MODES[mode])
    assert results.nodes.tolist() == nodes
    is_in = direction == "in"
    adjacency, scores = (
        (case.adjacency.T, case.compute_scores(mode).T) if is_in else (case.adjacency, case.compute_scores(mode))
    )
    is_query_side, is_result_side = (case.is_target, case.is_source) if is_in else (case.is_source, case.is_target)
    allowed = (
        case.compute_allowed_mask(**filters, direction=direction)
        & ~(adjacency & (not keep_known))
        & ~(adjacency.T & new_only)
    )
    is_dated = np.isfinite(case.dates)
    if case.links_run_back and filters["before"] is None:
        date_differences = np.subtract.outer(*(np.where(is_dated, case.dates, np.nan),) * 2)
        allowed &= is_dated & ~(date_differences > 0 if is_in else date_differences < 0)
    popularity = np.where(adjacency.any(axis=0), adjacency.sum(axis=0), -np.inf)

    for node, matches in zip(nodes, results, strict=True):
        (row,) = case.graph.nodes.find_rows([node], "target" if is_in else "source")
        if row >= 0 and is_dated[row] and is_query_side[row]:
            assert_top_k(matches, case.ids, np.where(allowed[row] & is_result_side, scores[row], -np.inf), k)
        elif unknown == "skip":
            assert matches == []
        else:
            blocked = [pair[not is_in] for pair in filters["exclude"] or () if pair[is_in] == node]
            allowed_for_unknown = case.compute_allowed_mask(filters["candidates"], None, filters["before"])
            is_candidate = allowed[row] if row >= 0 else allowed_for_unknown.any(axis=0) & ~np.isin(case.ids, blocked)
            assert_top_k(matches, case.ids, np.where(is_candidate, popularity, -np.inf), k)


@pytest.mark.parametrize("side", ["source", "target"])
@given(query_nodes, st.integers(1, 70), filters, st.booleans())
def test_most_similar_returns_the_top_k_that_the_filters_allow(case, side, nodes, k, filters, new_only):
    results = case.embedding.most_similar(nodes, k, side=side, new_only=new_only, unknown="skip", **filters)
    model, on_side = case.embedding.model, case.is_source if side == "source" else case.is_target
    vectors = np.hstack([model.source[:, :-1], model.target[:, :-1]])
    unit_vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
    allowed = case.compute_allowed_mask(**filters) & on_side & ~((case.adjacency | case.adjacency.T) & new_only)
    for node, matches in zip(nodes, results, strict=True):
        (row,) = case.graph.nodes.find_rows([node], side)
        if row >= 0 and np.isfinite(case.dates[row]) and on_side[row]:
            assert_top_k(matches, case.ids, np.where(allowed[row], unit_vectors @ unit_vectors[row], -np.inf), k)
        else:
            assert matches == []


def test_exclude_accepts_pairs_arrays_frames_mappings_and_paths(fitted, tmp_path, caplog):
    first, second, *rest = (match.id for match in fitted.recommend(7, 7))
    pairs = [(7, first), (7, second), (7, 10**6), (8, rest[0])]
    frame = pl.DataFrame(pairs, ["source", "target"], orient="row")
    frame.write_csv(tmp_path / "pairs.csv")
    mapping = {7: [first, second, 10**6], 8: rest[0]}
    for exclude in pairs, np.array(pairs), frame, mapping, tmp_path / "pairs.csv", str(tmp_path / "pairs.csv"):
        caplog.clear()
        assert [match.id for match in fitted.recommend(7, 5, exclude=exclude)] == rest
        assert "exclude: skipped 1 pair with an unknown id" in caplog.text
    with pytest.raises(arcvec.InputError, match="exclude takes"):
        fitted.recommend(7, exclude=[1, 2, 3])


def test_unknown_query_node_raises_by_default(fitted):
    for query in fitted.recommend, fitted.most_similar:
        with pytest.raises(arcvec.UnknownNodeError):
            query([7, "nobody"])
        with pytest.raises(arcvec.SettingError, match="unknown must be"):
            query(7, unknown="guess")


def parse_result_ids(process):
    return [int(line.split("\t")[1]) for line in process.stdout.splitlines()[1:]]


@pytest.mark.parametrize("command", ["recommend", "similar"])
def test_cli_forwards_every_filter_option(cli, tmp_path, command):
    embedding = FilterCase("social").embedding
    embedding.save(tmp_path / "model")
    query = embedding.recommend if command == "recommend" else embedding.most_similar
    options = {"candidates": range(0, NODE_COUNT, 2), "before": 6, "unknown": "popular", "new_only": True}
    options |= {"keep_known": True} if command == "recommend" else {}
    blocked = query(7, **options)[0].id
    (tmp_path / "among").write_text("\n".join(map(str, [*range(0, NODE_COUNT, 2), "x", "y"])))
    (tmp_path / "pairs").write_text(f"7,{blocked}\n7,{UNKNOWN_ID}\n")
    arguments = "--candidates among --exclude pairs --before 6 --unknown popular --new-only -k 99"
    process = cli(command, "model", 7, UNKNOWN_ID, *arguments.split(), *["--keep-known"] * (command == "recommend"))
    assert (
        parse_result_ids(process)
        == query([7, UNKNOWN_ID], 99, exclude=[(7, blocked)], **options).columns()["target"].tolist()
    )
    assert "--candidates: skipped 2 unknown ids" in process.stderr
    assert "--exclude: skipped 1 pair" in process.stderr
    assert "overwrite" in cli(command, "model", 7, "--exclude", "pairs", "-o", "pairs", status=2).stderr


def test_links_option_reads_a_file_unless_the_name_is_an_id(cli, tmp_path, fitted):
    fitted.save(tmp_path / "model")
    for name in "refs", "7":
        (tmp_path / name).write_text("1\n2\nelsewhere\n")
    for arguments in ["--links-file", "7"], ["--links", "@refs"], ["--links", "refs"]:
        process = cli("recommend", "model", *arguments)
        assert parse_result_ids(process) == [match.id for match in arcvec.recommend_for_links(fitted, [1, 2])]
        assert "skipped 1 unknown id, such as 'elsewhere'" in process.stderr
    assert parse_result_ids(cli("recommend", "model", "--links", "7")) == [
        m.id for m in arcvec.recommend_for_links(fitted, 7)
    ]
