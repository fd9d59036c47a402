"""Compare quality and in-process time, over a range of epochs, with pycleora and PecanPy at their defaults."""

from pathlib import Path

from common import parse_arguments, prepare_peer_python, print_header, print_row, run_command, time_call
from public_graphs import compute_link_metrics, load_split, write_training_file

import arcvec
from arcvec import evaluation

# PecanPy fails on NumPy 2.
REQUIREMENTS = {"pycleora": ["pycleora", "numpy", "scipy"], "pecanpy": ["pecanpy", "numpy<2", "setuptools<80"]}
args = parse_arguments(__doc__, graphs=["dblp", "epinions"], peers=list(REQUIREMENTS))
METRICS = "map@10", "vectors_map@10", "auc"
RUNNER = Path(__file__).with_name("peer_runner.py")


def print_result(name, seconds, embedding, split):
    metrics = compute_link_metrics(embedding, split)
    reconstruction = evaluation.reconstruction(embedding)["reconstruction"]
    print_row(name, f"{seconds:.2f} s", *map(metrics.get, METRICS), reconstruction.value)


# Load the kernels before timing, as the peers import their libraries before their timers start.
arcvec.ArcVec().fit([(0, 1)])
for name in args.graphs:
    split = load_split(args, name)
    train_path, vectors_path = write_training_file(args, split), args.work / "peer.npz"
    print_header(name, "time", *METRICS, "reconstruction")
    for peer in args.peers:
        result = run_command(
            prepare_peer_python(args, peer, REQUIREMENTS[peer]), RUNNER, peer, train_path, vectors_path
        )
        print_result(peer, float(result.output.split()[-1]), evaluation.load_vectors(vectors_path, split.train), split)
    fast_settings = {"proximity": arcvec.PathMix(rerank=False), "list_length": 20}
    for label, settings in {
        "2 epochs, lists of 20, no MLP": fast_settings | {"epochs": 2},
        "4 epochs, lists of 20, no MLP": fast_settings | {"epochs": 4},
        "4 epochs": {"epochs": 4},
        "8 epochs": {"epochs": 8},
        "defaults": {},
        "40 epochs": {"epochs": 40},
    }.items():
        print_result(
            f"arcvec, {label}", *time_call(lambda: arcvec.ArcVec(**settings).fit(train_path).embedding_), split
        )
