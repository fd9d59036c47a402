"""Join a node table to a graph, for `table.py`: find the id column, and map its cells to the graph's ids."""

from collections.abc import Container

import polars as pl

from arcvec.errors import InputError
from arcvec.graph.ids import IdMap
from arcvec.graph.nodes import WHOLE_DECIMAL
from arcvec.io.detection.column_names import ID_NAMES, is_id_name, normalize_column_name
from arcvec.io.detection.columns import INDEX_NAMES
from arcvec.io.nodes.cells import NodeColumn
from arcvec.io.nodes.columns import has_few_distinct_values
from arcvec.io.nodes.keys import JoinKeys
from arcvec.io.table import SAMPLED_CELLS
from arcvec.utils.progress import log

# How strongly a header suggests an id column, strongest first: one of `ID_NAMES`, another id name such as `movie_id`,
# any other header, and pandas' row labels.
PLAIN_ID_RANK, NAMED_ID_RANK, OTHER_RANK, ROW_LABEL_RANK = range(4)
# By header rank: the matches that an id column needs, as a fraction of the highest match count of any column.
MIN_ID_MATCH_FRACTIONS = {PLAIN_ID_RANK: 0.5, NAMED_ID_RANK: 0.5, OTHER_RANK: 0.9, ROW_LABEL_RANK: 0.9}
# A plain id column is ambiguous if it has less than this fraction of the matches of a named id column.
MIN_PLAIN_ID_MATCH_FRACTION = 0.9
# Distinct values per cell that a key column needs.
# It is below 1 so that a key with a few duplicates is selected and reported, not ignored.
MIN_DISTINCT_FRACTION = 0.9


def find_id_column(
    columns: list[NodeColumn], graph_ids: IdMap, attribute_names: Container[str], keys: JoinKeys, is_update: bool
) -> int:
    """Return the index of the column to join on. Columns in `attribute_names`, the model's attributes, rank last.

    A header that the edge list uses for the same nodes takes precedence, since a plain `id` next to it is often a
    serial number. If `is_update`, the table may hold only new ids, so that header needs no match in `graph_ids`.
    """
    candidates = [index for index, cells in enumerate(columns) if cells.name not in attribute_names]
    ranks = [
        min(_rank_id_name(cells.name), NAMED_ID_RANK if keys.is_either_side(cells.name) else ROW_LABEL_RANK)
        for cells in columns
    ]
    match_counts = [
        count_known_ids(cells, graph_ids) if index in candidates else 0 for index, cells in enumerate(columns)
    ]
    unique_candidates = [index for index in candidates if _is_nearly_unique(columns[index])]
    edge_header_candidates = [
        index
        for index in unique_candidates
        if keys.is_edge_column(columns[index].name) and (match_counts[index] or is_update)
    ]
    if edge_header_candidates:
        return min(edge_header_candidates, key=lambda index: (-match_counts[index], ranks[index]))

    plain_id_index = next(
        (index for index in candidates if ranks[index] == PLAIN_ID_RANK and match_counts[index]), None
    )
    if plain_id_index is None:
        eligible_indices = [
            index
            for index, count in enumerate(match_counts)
            if count >= MIN_ID_MATCH_FRACTIONS[ranks[index]] * max(match_counts)
        ]
        priorities = [(rank, keys.is_other_side(cells.name)) for rank, cells in zip(ranks, columns, strict=True)]
        return min(
            eligible_indices, key=lambda index: (index not in candidates, priorities[index], -match_counts[index])
        )
    for index in sorted(unique_candidates, key=lambda index: -match_counts[index]):
        name = columns[index].name
        if keys.is_same_side(name) and match_counts[index] >= match_counts[plain_id_index]:
            return index
        if (
            ranks[index] == NAMED_ID_RANK
            and not keys.is_other_side(name)
            and match_counts[plain_id_index] < MIN_PLAIN_ID_MATCH_FRACTION * match_counts[index]
        ):
            raise InputError(
                f"both {columns[plain_id_index].name!r} and {name!r} hold ids of the graph, and {name!r} holds more: "
                f"choose one with COLUMN=id in {keys.columns_option}"
            )
    return plain_id_index


def _rank_id_name(name: str) -> int:
    """Return the rank of the header `name` as an id column. A lower rank is stronger evidence."""
    if normalize_column_name(name) in ID_NAMES:
        return PLAIN_ID_RANK
    if is_id_name(name):
        return NAMED_ID_RANK
    return ROW_LABEL_RANK if name in INDEX_NAMES else OTHER_RANK


def _is_nearly_unique(cells: NodeColumn) -> bool:
    if not cells.n_rows or not _has_id_dtype(cells):
        return False
    return cells.series.n_unique() >= MIN_DISTINCT_FRACTION * cells.n_rows


def _has_id_dtype(cells: NodeColumn) -> bool:
    return not cells.series.dtype.is_nested() and cells.series.dtype != pl.Object


def count_known_ids(cells: NodeColumn, graph_ids: IdMap) -> int:
    """Return the number of matches between a sample of the cells and `graph_ids`.

    Leading zeros are ignored if nothing matches with them. A column with few distinct values and no id header counts 0,
    because years and counts can match integer ids by coincidence.
    """
    if not _has_id_dtype(cells) or (_rank_id_name(cells.name) > NAMED_ID_RANK and has_few_distinct_values(cells)):
        return 0
    texts = cells.sample.distinct_values
    spellings = {*texts, *(WHOLE_DECIMAL.sub(r"\1", text) for text in texts)}
    if cells.series.dtype == pl.String:
        spellings |= set(cells.get_original_text()[:: 1 + cells.n_rows // SAMPLED_CELLS])
    if count := int((graph_ids.find_rows(list(spellings)) >= 0).sum()):
        return count
    if _rank_id_name(cells.name) > NAMED_ID_RANK and not all(text[:1].isdecimal() for text in texts):
        return 0
    unpadded = pl.Series(list(texts), dtype=pl.String).str.strip_chars_start("0")
    return int(unpadded.is_in(_to_strings(graph_ids).str.strip_chars_start("0").implode()).sum())


def resolve_ids(cells: NodeColumn, graph_ids: IdMap) -> pl.Series:
    """Return the id column in the graph's spelling. A cell that is a known id as written is never changed."""
    ids = cells.series
    if ids.dtype == pl.String:
        normalized = ids.str.replace(WHOLE_DECIMAL.pattern, "$1")
        if graph_ids.is_text:
            original, graph_id_strings = cells.get_original_text(), _to_strings(graph_ids).implode()
            # Each cell takes its first spelling that is a known id: as written, stripped, or without a ".0" suffix.
            # A cell with no known spelling stays as written.
            fallback = normalized.zip_with(normalized.is_in(graph_id_strings), original)
            ids = ids.zip_with(ids.is_in(graph_id_strings), fallback)
            ids = original.zip_with(original.is_in(graph_id_strings), ids)
        else:
            ids = normalized
    elif not graph_ids.is_text or not ids.dtype.is_numeric():
        return ids
    return _restore_leading_zeros(ids, graph_ids)


def _restore_leading_zeros(ids: pl.Series, graph_ids: IdMap) -> pl.Series:
    """Map ids that differ from the graph's only in leading zeros to the graph's spelling, with a warning.

    Spreadsheets and data frames drop the zeros of ISBNs and postal codes, often in only one of two files.
    If either file has two ids that differ only in leading zeros, the zeros are significant and nothing is changed.
    """
    texts = ids.cast(pl.String) if ids.dtype == pl.String else ids.cast(pl.String).str.strip_suffix(".0")
    if not graph_ids.is_text and not texts.str.contains("^0.").any():
        return ids
    graph_id_strings = _to_strings(graph_ids)
    table_keys, graph_keys = (column.str.replace(r"^0+(\d)", "$1") for column in (texts, graph_id_strings))
    mismatches = (table_keys.is_in(graph_keys.implode()) & ~texts.is_in(graph_id_strings.implode())).arg_true()
    if not len(mismatches) or graph_keys.n_unique() < len(graph_ids) or table_keys.n_unique() < texts.n_unique():
        return ids
    resolved = (
        table_keys.replace_strict(graph_keys, graph_id_strings, default=texts) if graph_ids.is_text else table_keys
    )
    log.warning(
        "ids of the node table that differ from the graph's only in leading zeros: %d, such as %r, joined to %r",
        len(mismatches),
        texts[mismatches[0]],
        resolved[mismatches[0]],
    )
    return resolved


def _to_strings(graph_ids: IdMap) -> pl.Series:
    return (
        pl.Series(graph_ids.values.tolist(), dtype=pl.String)
        if graph_ids.is_text
        else pl.Series(graph_ids.values).cast(pl.String)
    )
