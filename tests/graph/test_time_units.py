"""Event times, updates, node dates and `before` are converted to one time unit."""

from datetime import UTC, date, datetime

import numpy as np
import pytest
from hypothesis import given, strategies as st

import arcvec
from arcvec import Graph, read_graph
from arcvec.graph.time_units import TICKS_PER_SECOND, convert_times

UNITS = ["year", *TICKS_PER_SECOND, "date"]
PAPER_COUNT, PAPERS_PER_YEAR, FIRST_YEAR = 240, 20, 2005


def get_year(paper):
    return FIRST_YEAR + paper // PAPERS_PER_YEAR


def convert_year(year, unit):
    """Return the start of `year` in `unit`."""
    if unit in ("year", "date"):
        return year if unit == "year" else f"{year}-01-01"
    return datetime(year, 1, 1, tzinfo=UTC).timestamp() * TICKS_PER_SECOND[unit]


def make_citations(unit):
    rng = np.random.default_rng(5)
    pairs = [
        (paper, cited) for paper in range(8, PAPER_COUNT) for cited in rng.choice(paper, 4, replace=False).tolist()
    ]
    sources, targets = zip(*pairs, strict=True)
    return {"source": sources, "target": targets, "time": [convert_year(get_year(paper), unit) for paper in sources]}


def fit_model(edges, **options):
    return arcvec.HOPE(8).fit(read_graph(edges, **options)).embedding_


def recommend_ids(embedding, node, **options):
    return {match.id for match in embedding.recommend(node, PAPER_COUNT, keep_known=True, **options)}


@given(st.integers(1000, 2999), st.sampled_from(list(TICKS_PER_SECOND)))
def test_convert_times_maps_year_to_its_first_instant_and_back(year, unit):
    (instant,) = convert_times(np.array([float(year)]), "year", unit)
    assert instant == pytest.approx(convert_year(year, unit))
    later = instant + 200 * 86_400 * TICKS_PER_SECOND[unit]
    assert convert_times(np.array([later]), unit, "year").tolist() == [year]


@pytest.mark.parametrize("model_unit", UNITS)
def test_before_and_update_accept_every_time_unit(model_unit, tmp_path):
    fit_model(make_citations(model_unit)).save(tmp_path / "model")
    embedding = arcvec.load(tmp_path / "model")
    expected = {paper for paper in range(PAPER_COUNT) if get_year(paper) < 2010}
    expected_time = convert_year(2018, "second" if model_unit == "date" else model_unit)
    for unit in UNITS:
        assert recommend_ids(embedding, 230, before=convert_year(2010, unit)) == expected, unit
        updated = arcvec.update(embedding, {"source": [900], "target": [3], "time": [convert_year(2018, unit)]})
        assert updated.graph.times.max() == pytest.approx(expected_time), unit
    assert recommend_ids(embedding, 230, before=date(2010, 1, 1)) == expected
    for unbounded in 9999, 1e19, *([1e12, 999_999_999_999] if model_unit in ("year", "second") else []):
        assert len(recommend_ids(embedding, 30, before=unbounded)) == PAPER_COUNT - 1


def test_mixing_plain_numbers_and_dates_is_rejected():
    by_position = fit_model({"source": [1, 2, 3], "target": [2, 3, 1], "time": [1, 2, 3]})
    by_date = fit_model(make_citations("date"))
    with pytest.raises(arcvec.SettingError, match="plain numbers"):
        by_position.recommend(1, before="2010-01-01")
    with pytest.raises(arcvec.InputError, match=r"seconds since 1970 .* plain numbers"):
        arcvec.update(by_position, {"source": [1], "target": [3], "time": ["2010-01-01"]})
    with pytest.raises(arcvec.InputError, match=r"plain numbers \(such as 20180131\)"):
        arcvec.update(by_date, {"source": [1], "target": [3], "time": [20180131]})
    assert arcvec.update(by_position, {"source": [1], "target": [3], "time": [2000]}).graph.times.max() == 2000


def test_mixed_seconds_and_milliseconds_convert_to_one_unit():
    seconds = 1_700_000_000 + np.arange(5.0)
    graph = Graph.from_edges(range(5), range(1, 6), times=seconds * [1, 1, 1, 1000, 1000])
    assert graph.times.tolist() == seconds.tolist()


PLACEHOLDERS = [
    *[("year", value) for value in (0, 1970, 9999)],
    *[("date", value) for value in ("1970-01-01", "0001-01-01", "9999-12-31")],
    *[("millisecond", value) for value in (0, -1, 9999)],
]


@pytest.mark.parametrize(("unit", "placeholder"), PLACEHOLDERS)
def test_placeholder_time_does_not_change_other_results(unit, placeholder):
    clean, with_placeholder = make_citations(unit), make_citations(unit)
    with_placeholder["time"][500] = placeholder
    assert read_graph(with_placeholder).times.tolist() == read_graph(clean).times.tolist()

    embedding = fit_model(clean)
    updated = arcvec.update(embedding, {"source": [200], "target": [199], "time": [placeholder]})
    assert set(updated.graph.times) == set(embedding.graph.times)
    assert recommend_ids(updated, 200) == recommend_ids(embedding, 200)


def test_start_of_1970_is_not_a_placeholder_among_nearby_times():
    graph = read_graph(Graph.from_edges([1, 2, 3], [2, 3, 4], times=["1969-06-01", "1970-01-01", "1972-01-01"]))
    assert graph.times[1] == 0
    assert Graph.from_edges([1, 2, 3], [2, 3, 4], times=graph.times).before("1971-01-01").n_edges == 2
    updated = arcvec.update(
        fit_model({"source": [1, 2], "target": [2, 3], "time": [1960, 2006]}),
        {"source": [5, 6], "target": [6, 7], "time": [1970, 2006]},
    )
    assert updated.graph.times.tolist() == [1960, 2006, 1970, 2006]


def test_compact_dates_are_rejected_by_model_with_year_unit():
    embedding = fit_model(make_citations("year"))
    with pytest.raises(arcvec.InputError, match="20240131"):
        arcvec.update(embedding, {"source": [1], "target": [3], "time": [20240131]})
    with pytest.raises(arcvec.SettingError, match="20100101"):
        embedding.recommend(200, before=20100101)


def test_ancient_and_placeholder_years_do_not_change_column_unit():
    views = {"user": [1, 1, 2, 2], "item": [10, 11, 12, 13], "time": 1_700_000_000 + np.arange(4)}
    embedding = fit_model(views, target_nodes={"item_id": [10, 11, 12, 13], "year": [-700, 800, 1990, 2001]})
    assert recommend_ids(embedding, 1, before=1995) == {10, 11, 12}
    for placeholder in 0, 9999:
        updated = arcvec.update(embedding, target_nodes={"item_id": [13], "year": [placeholder]})
        assert recommend_ids(updated, 1, before=2002) - {13} == {10, 11, 12}
    assert recommend_ids(updated, 1, before=1980) == {10, 11}


@pytest.mark.parametrize("first_time", [1_700_000_000, 1_700_000_000_000, 1])
@pytest.mark.parametrize("date_unit", ["year", "date", "second"])
def test_before_uses_node_dates_for_any_event_time_unit(first_time, date_unit):
    years = {10: 1950, 11: 1970, 12: 1985, 13: 2001, 14: 2020}
    dates = [convert_year(year, date_unit) for year in years.values()] + [
        0 if date_unit == "year" else convert_year(9999, date_unit)
    ]
    views = {"user": [1, 1, 2, 2, 3, 3], "item": [*years, 15], "time": first_time + np.arange(6)}
    embedding = fit_model(views, target_nodes={"item_id": [*years, 15], "date": dates})
    for before in 1990, "1990-01-01":
        assert recommend_ids(embedding, 1, before=before) == {10, 11, 12}
    updated = arcvec.update(embedding, target_nodes={"item_id": [14], "date": ["1968-05-01"]})
    assert recommend_ids(updated, 1, before=1969) == {10, 14}


@pytest.mark.parametrize(
    ("text", "time_format"),
    [
        ("31/01/24", "%d/%m/%y"),
        ("2024-01-31 5:06:07.5", "%Y-%m-%d %H:%M:%S.%f"),
        ("2024-01-31 05:06:07:25", "%Y-%m-%d %H:%M:%S:%f"),
        ("31 January 2024 7 PM +0230", "%d %B %Y %I %p %z"),
        ("2024/03", "%Y/%m"),
        ("1969", "%Y"),
    ],
)
def test_time_format_matches_strptime(text, time_format):
    parsed = datetime.strptime(text, time_format)
    expected = (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
    graph = read_graph({"source": [1], "target": [2], "time": [text]}, time_format=time_format)
    assert (graph.times.tolist(), graph.schema.time_unit) == ([expected], "second")


def test_time_format_rejects_what_strptime_rejects():
    with pytest.raises(arcvec.InputError, match="31/01/24"):
        read_graph({"source": [1], "target": [2], "time": ["31/01/24"]}, time_format="%d/%m/%Y")
    with pytest.raises(arcvec.SettingError, match="%Q"):
        read_graph({"source": [1], "target": [2], "time": ["31"]}, time_format="%Q")
