"""Conversion of ratings to the relations `positive` and `negative`."""

from typing import TYPE_CHECKING

import numpy as np

from arcvec.errors import InputError, format_option
from arcvec.graph.categories import Categories
from arcvec.graph.schema import NEGATIVE_RELATION, POSITIVE_RELATION

if TYPE_CHECKING:
    from arcvec.graph.graph import Graph

# (lowest, highest) rating. No scale starts at 0, which many logs write for an item that was used but not rated.
RATING_SCALES = (1, 5), (0.5, 5), (1, 10)
MIN_SCALE_COVERAGE = 0.8  # of a scale's highest rating, that the largest value must reach: 1 to 3 or 7 is another scale


def infer_rating_threshold(ratings: np.ndarray) -> float:
    """Return 0 if a rating is below zero, and otherwise the midpoint of the scale. NaN is a missing rating."""
    values = np.unique(ratings[~np.isnan(ratings)])
    if not len(values) or values[0] < 0:
        return 0.0
    if np.isin(values, (0, 1)).all():
        return 0.5
    for lowest, highest in RATING_SCALES:
        if lowest <= values[0] and MIN_SCALE_COVERAGE * highest <= values[-1] <= highest:
            return (lowest + highest) / 2
    raise InputError(
        f"the ratings run from {values[0]:g} to {values[-1]:g}, which is not a recognized scale: pass the lowest "
        f"positive rating as {format_option('rating_threshold')}, or ignore them with {format_option('rating', False)}"
    )


def convert_ratings(
    ratings: np.ndarray, threshold: float, relations: Categories | None, keeps_relations: bool = True
) -> Categories:
    """Return `negative` for each rating below `threshold`, and otherwise the edge's relation, or else `positive`.

    Without `keeps_relations`, only an edge without a rating keeps its relation.
    """
    relations = relations or Categories((POSITIVE_RELATION,), np.zeros(len(ratings), np.int16))
    names = np.array([*relations.names, POSITIVE_RELATION, NEGATIVE_RELATION], object)
    codes = np.where(ratings < threshold, np.int16(len(names) - 1), relations.codes)
    if not keeps_relations:
        codes[ratings >= threshold] = len(names) - 2
    names[np.bincount(codes, minlength=len(names)) == 0] = None
    return Categories.from_codes(names.tolist(), codes, "relation")


def drop_superseded_ratings(graph: "Graph") -> "Graph":
    """Return a rated graph without the events whose sign differs from that of their pair's latest rating.

    A pair keeps both signs if there are no times, or if both have the latest time.
    """
    history, names = graph.history, graph.relations
    if history is None or graph.schema.rating_threshold is None or not graph.n_edges:
        return graph
    if POSITIVE_RELATION not in names or NEGATIVE_RELATION not in names:
        return graph
    masks = [history.relations == names.index(name) for name in (POSITIVE_RELATION, NEGATIVE_RELATION)]
    latest = [np.maximum.reduceat(np.where(mask, history.times, -np.inf), history.offsets[:-1]) for mask in masks]
    is_superseded = masks[0] & np.repeat(latest[0] < latest[1], history.count_events())
    is_superseded |= masks[1] & np.repeat(latest[1] < latest[0], history.count_events())
    return graph.filter_events(~is_superseded).copy_provenance(graph) if is_superseded.any() else graph
