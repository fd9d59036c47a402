"""The commands `embed` and `update`, which train a model and write its file.

The commands' docstrings are their help text. `flatten_option_groups` expands each dataclass parameter into options.
"""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from arcvec.cli.console import print_message
from arcvec.cli.files import check_output, read_edges
from arcvec.cli.options import (
    ClusterOption,
    DeviceOption,
    DimOption,
    EdgeFilesArgument,
    EdgeOptions,
    ModelArgument,
    NodeOptions,
    ProximityOptions,
    SeedOption,
    ThreadsOption,
    get_specified_options,
)
from arcvec.errors import SettingError

ModelOutputOption = Annotated[Path, Option("--output", "-o", help="The model file to write.")]


@dataclass
class PathMixOptions:
    """Parameters of the `pathmix` proximity. None keeps a parameter's default."""

    budget: Annotated[
        int | None, Option(min=1, help="pathmix: the maximum number of edges per step. Default: 2,000 to 16,000.")
    ] = None
    rerank: Annotated[bool | None, Option(help="pathmix: rerank the results with a neural network. Default: yes.")] = (
        None
    )


@dataclass
class LearnerOptions:
    """Hyperparameters of the embedding methods. None keeps the method's default."""

    epochs: Annotated[
        int | None, Option(help="The number of training epochs. Default: 8 to 40, fewer for larger graphs.")
    ] = None
    samples: Annotated[
        int | None, Option(min=0, help="Nodes sampled per softmax denominator; 0 uses all. Default: 128.")
    ] = None
    learning_rate: Annotated[float | None, Option(help="The initial learning rate, which decays to 0.")] = None
    l2: Annotated[
        float | None,
        Option(help="L2 regularization strength. Higher values give shorter embeddings and less overfitting."),
    ] = None
    list_length: Annotated[int | None, Option(help="The number of nodes in each ranked training list.")] = None
    list_factor: Annotated[
        int | None, Option(help="eltra: t', the list length divided by the mean degree. Default: 20.")
    ] = None
    position_decay: Annotated[
        float | None, Option(help="eltra: the exponent p of the weight i^-p of list position i. The paper uses 0.")
    ] = None
    features: Annotated[
        Literal["smoothed", "raw"] | None, Option(help="The output of `export --side features`. Default: smoothed.")
    ] = None
    tolerance: Annotated[float | None, Option(help="hope: the tolerance for the SVD's relative residual.")] = None


def embed(
    edges: EdgeFilesArgument,
    *,
    output: ModelOutputOption,
    method: Annotated[str, Option(metavar="arcvec|eltra|hope", help="The embedding method.")] = "arcvec",
    proximity: Annotated[
        str | None, Option(metavar="NAME", help="For eltra and hope: ap-mutual, ap, crw, katz, rwr, cn or aa.")
    ] = None,
    dim: DimOption = 128,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    device: DeviceOption = "cpu",
    cluster: ClusterOption = None,
    resume: Annotated[bool, Option("--resume", help="Resume from the checkpoint of an interrupted run.")] = False,
    checkpoint_every: Annotated[float, Option(min=0, metavar="SECONDS", help="Time between checkpoints.")] = 60,
    edge_options: EdgeOptions,
    node_options: NodeOptions,
    proximity_options: ProximityOptions,
    pathmix_options: PathMixOptions,
    method_options: LearnerOptions,
) -> None:
    """Train node embeddings from edge files."""
    start_time = time.perf_counter()
    from arcvec.backends import ComputeConfig
    from arcvec.methods import fitting
    from arcvec.methods.registry import create_method, resolve_proximity
    from arcvec.utils.files import is_stream

    method_parameters = get_specified_options(method_options) | (
        {"samples": None} if method_options.samples == 0 else {}
    )
    configured_proximity = resolve_proximity(method, proximity).set_params(
        **get_specified_options(proximity_options), **get_specified_options(pathmix_options)
    )
    estimator = create_method(method, configured_proximity, n_components=dim, random_state=seed, **method_parameters)
    check_output(output, *edges, *node_options.paths)
    checkpoint = output.with_name(output.name + ".checkpoint") if not is_stream(output) else None
    if checkpoint and checkpoint.exists() and not resume:
        print_message(f"starting a new run; --resume would continue from {checkpoint}")
    graph = read_edges(edges, edge_options, node_options)
    compute_config = ComputeConfig(threads, device, cluster)
    fitting.embed_graph(
        estimator,
        graph,
        compute_config,
        output_path=output,
        checkpoint=checkpoint,
        resume=resume,
        checkpoint_every=checkpoint_every,
    )
    print_message(f"wrote {output} in {time.perf_counter() - start_time:.1f} s")


def update(
    model: ModelArgument,
    new_edges: Annotated[Path | None, Argument(metavar="[NEW_EDGES]", help="A file of edges to add.")] = None,
    *,
    output: ModelOutputOption,
    remove_edges: Annotated[
        Path | None, Option(metavar="FILE", help="Edges to remove. They are not recommended until added again.")
    ] = None,
    remove_nodes: Annotated[Path | None, Option(metavar="FILE", help="Node ids to remove, one per line.")] = None,
    side: Annotated[
        Literal["source", "target"] | None, Option(help="In a two-sided model, the side of the --remove-nodes ids.")
    ] = None,
    node_type: Annotated[str | None, Option(metavar="TYPE", help="The node type of the --remove-nodes ids.")] = None,
    repeat: Annotated[bool, Option("--repeat", help="Add NEW_EDGES even if it has been added before.")] = False,
    restore_removed: Annotated[
        bool, Option("--restore-removed", help="Let node tables and old events restore removed nodes and edges.")
    ] = False,
    clear_empty: Annotated[
        bool, Option("--clear-empty", help="An empty cell of a node table clears the value.")
    ] = False,
    threads: ThreadsOption = None,
    device: DeviceOption = "cpu",
    edge_options: EdgeOptions,
    node_options: NodeOptions,
) -> None:
    """Add or remove edges and nodes, keeping the embedding space."""
    from arcvec.backends import ComputeConfig
    from arcvec.embedding import load
    from arcvec.model.locking import lock_model
    from arcvec.updates.changes import UpdateRequest, read_changes
    from arcvec.updates.updater import ModelUpdater

    if not any((new_edges, remove_edges, remove_nodes, *node_options.paths)):
        raise SettingError("there is nothing to do: give NEW_EDGES, --nodes, --remove-edges or --remove-nodes")
    check_output(output, new_edges, remove_edges, remove_nodes, *node_options.paths)
    inputs = new_edges, remove_edges, remove_nodes, side, edge_options.to_read_options(), node_options.to_node_tables()
    with lock_model(output):  # acquired before the load, so that concurrent updates of one file are serialized
        request = UpdateRequest(*inputs, repeat, restore_removed, clear_empty, node_type)
        old_model, delta = read_changes(load(model).model, request)
        node_count, edge_count = delta.graph.n_nodes, delta.graph.n_edges
        size_summary = (
            f"{node_count:,} nodes ({node_count - old_model.graph.n_nodes:+,}) and "
            f"{edge_count:,} edges ({edge_count - old_model.graph.n_edges:+,})"
        )
        updater = ModelUpdater(old_model, delta, consume=True)
        del old_model  # free its memory for the training
        updater.run(ComputeConfig(threads, device)).save(output)
    print_message(f"wrote {output}, with {size_summary}")
