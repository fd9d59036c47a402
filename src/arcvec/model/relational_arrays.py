"""Conversion of a relational model's weights to and from the named arrays of the model file, with their validation."""

import numpy as np

from arcvec.backends.constants import LANES, pad_to_lanes
from arcvec.graph.schema import Schema
from arcvec.model.arrays import Arrays, check_consistency, get_array, read_csr
from arcvec.model.model import Metadata
from arcvec.ranking.relational.parameters import ATTRIBUTE_STEP, LaneWeights, RelationalArrays, list_row_relations

PREFIX = "relational."


def serialize_relational(relational: RelationalArrays) -> dict[str, np.ndarray]:
    lanes = relational.lanes
    arrays = {f"changed_rows.{name}": array for name, array in lanes.changed_rows._asdict().items()}
    arrays |= {"initial_weights": lanes.initial, "changed_weights": lanes.changed_weights}
    arrays |= {"relation_vectors": relational.relation_vectors, "mlp_offsets": relational.mlp_offsets}
    return {PREFIX + name: array for name, array in arrays.items()}


def deserialize_relational(arrays: Arrays, schema: Schema, metadata: Metadata) -> RelationalArrays:
    fit, relation_count = metadata.relational, len(schema.relations)
    assert fit is not None
    steps = {step for metapaths in fit.metapaths for metapath in metapaths for step in metapath.steps}
    is_valid = len(fit.metapaths) == relation_count and steps <= set(range(ATTRIBUTE_STEP, 2 * relation_count))
    is_valid &= set(fit.walks.frequent_relations) <= set(range(relation_count))
    check_consistency(is_valid, f"the relational fit does not match the schema's {relation_count} relations")
    directed_count, row_count = 2 * (relation_count + 1), len(list_row_relations(fit.walks, relation_count))
    changed_rows, row_shape = (
        read_csr(arrays, PREFIX + "changed_rows", directed_count, row_count),
        (fit.walks.step_count, LANES),
    )
    lanes = LaneWeights(
        get_array(arrays, PREFIX + "initial_weights", np.float16, (row_count, *row_shape)),
        changed_rows,
        get_array(arrays, PREFIX + "changed_weights", np.float16, (len(changed_rows.columns), *row_shape)),
    )
    vector_shape = directed_count + 1, pad_to_lanes(metadata.settings.n_components)
    offset_shape = directed_count, len(fit.mlp.features) + len(fit.mlp.output) if fit.mlp.output else 0
    return RelationalArrays(
        get_array(arrays, PREFIX + "relation_vectors", np.float32, vector_shape),
        lanes,
        get_array(arrays, PREFIX + "mlp_offsets", np.float32, offset_shape),
    )
