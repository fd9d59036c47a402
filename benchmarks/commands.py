"""CLI commands paired with their equivalent Python calls, for speed.py and growth.py."""

from pathlib import Path

from common import ARCVEC_COMMAND, run_command

import arcvec
from arcvec import evaluation


def build_command_calls(work_directory, edges, **read_options):
    """Embed the file `edges`, and map each command line to the equivalent Python call on the loaded graph or model.

    `read_options` is passed to `read_graph`. It is empty, or has the path of a node table as `nodes`.
    """
    model, output, pairs_path = (work_directory / name for name in ("speed.arcvec", "other.arcvec", "pairs.csv"))
    graph = arcvec.read_graph(edges, **read_options)
    nodes_option = f" --nodes {read_options['nodes']}" if read_options else ""
    run_command(*ARCVEC_COMMAND, "embed", *f"{edges}{nodes_option}".split(), "-o", model)
    embedding = arcvec.load(model)
    known_edge = graph.edges()[graph.n_edges // 2].tolist()
    u, v = known_edge[0], graph.edges().item(-1, 1)
    header = "user,item" if graph.bipartite else "source,target"
    pairs_path.write_text(
        f"{header}\n{u},{v}\n" if graph.times is None else f"{header},time\n{u},{v},{graph.times.max()}\n"
    )
    side_kwargs = {"side": "source"} if graph.bipartite else {}
    side_option = " --side source" * graph.bipartite
    return {
        f"embed {edges}{nodes_option} -o {output}": lambda: arcvec.ArcVec().fit(graph),
        f"embed {edges} -o {output} --method eltra": lambda: arcvec.ELTRA().fit(graph),
        f"embed {edges} -o {output} --method hope": lambda: arcvec.HOPE().fit(graph),
        f"info {edges}{nodes_option}": lambda: arcvec.read_graph(edges, **read_options),
        f"info {model}": lambda: arcvec.load(model),
        f"recommend {model} {u}": lambda: embedding.recommend(u),
        f"recommend {model} --links {v}": lambda: arcvec.recommend_for_links(embedding, [v]),
        f"recommend {model} --all -o {work_directory}/all.csv": embedding.recommend,
        f"similar {model} {u}{side_option}": lambda: embedding.most_similar(u, **side_kwargs),
        f"score {model} {pairs_path}": lambda: embedding.score(u, v),
        f"explain {model} {u} {known_edge[1]}": lambda: arcvec.explain(embedding, *known_edge),
        f"update {model} {pairs_path} -o {output}": lambda: arcvec.update(embedding, pairs_path),
        f"export {model} -o {work_directory}/v.npz": lambda: arcvec.export(embedding, work_directory / "v.npz"),
        f"export {model} -o {work_directory}/v.txt{side_option}": lambda: arcvec.export(
            embedding, work_directory / "v.txt", **side_kwargs
        ),
        f"proximity {edges} {u} --measure crw --iterations 5": lambda: arcvec.CRW(iterations=5).top_k(graph, nodes=u),
        f"proximity {edges} {u} --measure katz": lambda: arcvec.Katz().top_k(graph, nodes=u),
        f"proximity {edges} {u} --measure pathmix": lambda: arcvec.PathMix().top_k(graph, nodes=u),
        f"split {edges} -o {work_directory}/parts": lambda: evaluation.split(graph),
        f"evaluate {model}": lambda: evaluation.reconstruction(embedding),
        f"compare {edges}{nodes_option}": lambda: evaluation.compare(graph),
    }


def format_command_label(command_line):
    """Return `command_line` with each path shortened to its file name."""
    return " ".join(Path(argument).name for argument in command_line.split())
