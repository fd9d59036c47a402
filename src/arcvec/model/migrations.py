"""Migrations from each released file format to the next, which run when a model is loaded.

They operate on the raw header and arrays, so that they do not depend on the current model classes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from arcvec.graph.time_units import Times, find_placeholders, infer_unit

FileContents = tuple[dict[str, Any], dict[str, np.ndarray]]

# Format 1 saved each setting as the user passed it, and also the fields of a user's subclass. The migration therefore
# keeps only the settings that are listed here, and converts their types.
FORMAT_1_FLOAT_SETTINGS = "learning_rate", "l2", "position_decay", "tolerance"
FORMAT_1_METAPATHS = "I", "OO", "OI", "IO", "II", "OOO", "OOI", "OIO", "OII", "IOO", "IOI", "IIO", "III"
FORMAT_1_DEGREES = "in-degree", "out-degree", "mutual degree"
FORMAT_1_BOOLEAN_PARAMETERS = "keep_mutual", "rerank"
FORMAT_1_LISTWISE_SETTINGS = "list_length", "epochs", "samples", "learning_rate", "l2"
FORMAT_1_SETTINGS = {
    "arcvec": FORMAT_1_LISTWISE_SETTINGS,
    "eltra": (*FORMAT_1_LISTWISE_SETTINGS, "list_factor", "position_decay"),
    "hope": ("tolerance",),
}
FORMAT_2_TOKENIZER = 0  # Tokenizer.WITHOUT_MARKS
# Format 2's names, with their replacements in format 3.
FORMAT_2_ARRAY_PREFIXES = {
    "source_ids": "ids.0",
    "target_ids": "ids.1",
    "profiles.numbers": "attribute_index.term_ids",
    "profiles.neighbours": "attribute_index.neighbors",
    "profiles": "attribute_index",
}
FORMAT_2_FIELDS = {
    "age": "drift",
    "reading": "input_schema",
    "powers": "exponents",
    "network": "mlp",
    "cold": "cold_mlp",
    "shares": "metapath_fractions",
    "hidden_edges": "held_out_edges",
    "newest": "is_temporal_holdout",
    "inputs": "features",
}
FORMAT_2_FEATURE_WORDS = {"height": "trophic level", "alike": "attribute", "linkers": "in-neighbors"}


def migrate_format_1(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> FileContents:
    """Return the header and the arrays of a format 1 file in format 2."""
    old_metadata = header["about"]
    if old_metadata == {"method": "other"}:  # vectors that arcvec did not fit
        return {"metadata": None}, _migrate_history(arrays)
    old_settings = old_metadata["settings"]
    settings = {
        "method": old_metadata["method"],
        "dim": old_settings["n_components"],
        "seed": old_settings["random_state"],
    }
    settings["features"] = "raw"  # so that a classifier trained on the raw features remains valid
    for name in FORMAT_1_SETTINGS[old_metadata["method"]]:
        settings[name] = float(old_settings[name]) if name in FORMAT_1_FLOAT_SETTINGS else old_settings[name]
    parameters = {
        name: bool(value) if name in FORMAT_1_BOOLEAN_PARAMETERS else value
        for name, value in old_metadata["proximity"].items()
    }
    learned: Any = parameters.pop("learned", None)
    if learned:
        parameters["budget"] = None
    proximity = {
        "name": parameters.pop("name"),
        "pathmix": learned and _migrate_pathmix_fit(learned),
        "parameters": parameters,
    }
    metadata = {"settings": settings, "proximity": proximity}
    if old_metadata["method"] == "hope":
        metadata["spectrum"] = {
            key: old_metadata[key] for key in ("singular_values", "relative_error", "error_is_estimated")
        }
    else:
        metadata["losses"] = old_metadata["losses"]
    return {"metadata": metadata}, _migrate_history(arrays)


def _migrate_pathmix_fit(learned: dict[str, Any]) -> dict[str, Any]:
    """Return a format 1 PathMix fit with named degree powers, and with the feature scaling folded into its MLP."""
    fit = dict(learned)
    fit["powers"] = dict(zip(FORMAT_1_DEGREES, fit.pop("degree_powers"), strict=True))
    if learned["network"] is None:
        return fit
    # In format 1, the MLP's output was added to the logit of the mix. Its input was a constant 1, followed by these
    # features, each scaled and shifted.
    degrees = [f"{side} {name}" for side in ("target", "source") for name in FORMAT_1_DEGREES]
    feature_names = ["floored log mix", *FORMAT_1_METAPATHS, *degrees]
    counts = 1, len(FORMAT_1_METAPATHS), len(degrees)
    scales, shifts = np.repeat([0.5, 3, 1], counts), np.repeat([3, -0.5, -1.5], counts)
    network = np.array(learned["network"], float)
    biases, weights, output = network[0], network[1:-1].T, network[-1]
    linear = {"log mix": 1} | {f"target {name}": power for name, power in fit["powers"].items()}
    fit["network"] = {
        "inputs": [*feature_names, "log mix"],
        "linear": [fit["tau"] * linear.get(name, 0.0) for name in [*feature_names, "log mix"]],
        "hidden": np.column_stack([weights * scales, np.zeros(len(output)), biases + weights @ shifts]).tolist(),
        "output": output.tolist(),
    }
    return fit


def _migrate_history(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    if (times := arrays.pop("times", None)) is not None:  # format 1 kept only each edge's first time
        arrays["history.offsets"] = np.arange(len(times) + 1)
        arrays["history.times"] = times
        arrays["history.weights"] = arrays["outgoing.values"]
    return arrays


def migrate_format_2(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> FileContents:
    """Return the header and the arrays of a format 2 file in format 3."""
    metadata = header["metadata"]
    node_types = _infer_node_types(metadata, arrays)
    schema = _infer_schema(metadata or {}, arrays, is_two_sided=bool(node_types.any()))
    arrays.pop("is_target", None)
    arrays = {_rename_array(name): array for name, array in arrays.items()} | {"node_types": node_types}
    arrays |= _create_empty_update_log()
    if "attribute_index.hashes" in arrays:
        arrays["attribute_index.tokenizer"] = np.array([FORMAT_2_TOKENIZER], np.int64)
    if "history.times" in arrays:
        arrays["history.relations"] = np.empty(0, np.int16)
    if metadata is None:
        dim = arrays["vectors" if "vectors" in arrays else "source"].shape[-1]
        metadata = {"settings": {"method": "other", "dim": dim, "features": "raw"}, "proximity": {"name": "none"}}
    return {"metadata": _migrate_metadata(metadata), "schema": schema}, _migrate_block_list(arrays)


def _infer_node_types(metadata: dict[str, Any] | None, arrays: dict[str, np.ndarray]) -> np.ndarray:
    """Return 1 for each target of a two-sided model, and 0 for every other node.

    With one id space, format 2 inferred the sides from the edges. A model with two trained matrices instead of the one
    array "vectors", as every model of format 1 has, is not two-sided whatever its edges are.
    """
    if "is_target" in arrays:
        return arrays["is_target"].astype(np.uint8)
    has_out_edges, has_in_edges = (np.diff(arrays[f"{prefix}.offsets"]) > 0 for prefix in ("outgoing", "incoming"))
    is_two_sided = ("vectors" in arrays or metadata is None) and not (has_out_edges & has_in_edges).any()
    return (has_in_edges & is_two_sided).astype(np.uint8)


def _infer_schema(metadata: dict[str, Any], arrays: dict[str, np.ndarray], is_two_sided: bool) -> dict[str, Any]:
    """Infer the schema. Format 2 recorded no time unit, and directedness only for graphs from the reader."""
    input_schema = metadata.get("reading")
    may_be_undirected = input_schema is None or input_schema["undirected"]
    is_undirected = may_be_undirected and all(
        np.array_equal(arrays[f"outgoing.{name}"], arrays[f"incoming.{name}"]) for name in ("offsets", "columns")
    )
    dates = [array for name, array in arrays.items() if name.startswith("attribute.date:")]
    date_unit = infer_unit(np.concatenate([np.empty(0), *dates]))
    time_unit = infer_unit(arrays["history.times"]) if "history.times" in arrays else date_unit
    return {
        "node_types": ["source", "target"] if is_two_sided else ["node"],
        "relations": [{"name": "link", "endpoint_types": [[0, int(is_two_sided)]], "is_directed": not is_undirected}],
        "time_unit": time_unit,
        "date_unit": time_unit or date_unit,
        "links_run_back": metadata.get("links_run_back", False),
    }


def _rename_array(name: str) -> str:
    for old_prefix, new_prefix in FORMAT_2_ARRAY_PREFIXES.items():
        if name.startswith(old_prefix):
            return new_prefix + name.removeprefix(old_prefix)
    return name


def _migrate_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Rename the fields and the features, and set the `uses_*` flags of PathMix that format 2 left implicit."""
    metadata = _rename_keys(metadata)
    metadata.pop("links_run_back", None)
    if ranker := metadata.get("ranker"):
        metadata["ranker"] = {"correction": _migrate_mlp(ranker.get("correction"))}
    if fit := metadata["proximity"].get("pathmix"):
        fit = _rename_keys(fit)
        fit["exponents"] = {_rename_feature(name): exponent for name, exponent in fit["exponents"].items()}
        fit["mlp"], fit["cold_mlp"] = _migrate_mlp(fit.get("mlp")), _migrate_mlp(fit.get("cold_mlp"))
        fit["uses_time"] = len(fit["theta"]) > len(FORMAT_1_METAPATHS)
        fit["uses_attributes"] = fit["cold_mlp"] is not None
        fit["uses_low_rank"] = any(name.startswith("low rank") for name in (fit["mlp"] or {}).get("features", ()))
        metadata["proximity"] = metadata["proximity"] | {"pathmix": fit}
    return metadata


def _migrate_mlp(mlp: dict[str, Any] | None) -> dict[str, Any] | None:
    return mlp and _rename_keys(mlp) | {"features": list(map(_rename_feature, mlp["inputs"]))}


def _rename_keys(fields: dict[str, Any]) -> dict[str, Any]:
    return {FORMAT_2_FIELDS.get(name, name): value for name, value in dict(fields).items()}


def _rename_feature(name: str) -> str:
    return " ".join(FORMAT_2_FEATURE_WORDS.get(word, word) for word in str(name).split(" "))


def _create_empty_update_log() -> dict[str, np.ndarray]:
    """Return the arrays of an update log without entries. Format 2 has no log."""
    return {
        "updates.digests": np.empty(0, np.int64),
        "updates.tombstones": np.empty(0, np.int64),
        "updates.erasure_times": np.empty(0),
        "updates.salt": np.zeros(1, np.int64),
        "updates.latest_time": np.full(1, -np.inf),
    }


def _migrate_block_list(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Add the relations (-1, for all) and removal times of blocked edges. The model's latest time is an upper bound."""
    if "blocked.columns" in arrays:
        times = arrays.get("history.times", np.empty(0))
        latest_time = times[~find_placeholders(Times(times, infer_unit(times)))].max(initial=-np.inf)
        arrays["blocked.times"] = np.full(len(arrays["blocked.columns"]), latest_time)
        arrays["blocked.relations"] = np.full(len(arrays["blocked.columns"]), -1, np.int16)
    return arrays


MIGRATIONS: dict[int, Callable[[dict[str, Any], dict[str, np.ndarray]], FileContents]] = {
    1: migrate_format_1,
    2: migrate_format_2,
}
