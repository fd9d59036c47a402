import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import arcvec
from arcvec.io.writers.graph import write_edges

ARCVEC_COMMAND = [sys.executable, "-m", "arcvec"]


@pytest.fixture(autouse=True)
def write_input_files(tmp_path, community_graph, fitted):
    write_edges(community_graph, tmp_path / "edges.tsv")
    fitted.save(tmp_path / "model")


def test_embed_matches_python_api_and_reports_its_input(cli, tmp_path, fitted):
    process = cli("embed", "-", "-o", "new", "--dim", 32, input=(tmp_path / "edges.tsv").read_text())
    assert not process.stdout
    assert (
        "read 1,500 nodes and {:,} edges; the first is {} -> {}".format(fitted.graph.n_edges, *fitted.graph.edges()[0])
        in process.stderr
    )
    arcvec.ArcVec(32).fit(tmp_path / "edges.tsv").embedding_.save(tmp_path / "python")
    assert (tmp_path / "new").read_bytes() == (tmp_path / "python").read_bytes()


def test_embed_stores_method_options_in_model(cli):
    cli(
        "embed", "edges.tsv", "-o", "m", "--method", "eltra", "--dim", 32, "--omega", 0.7, "--samples", 0, "--epochs", 1
    )
    summary = json.loads(cli("info", "m", "--json").stdout)
    assert (summary["proximity"]["omega"], summary["settings"]["samples"], len(summary["losses"])) == (0.7, None, 1)


def test_query_commands_match_python_api(cli, tmp_path, fitted):
    rows = [line.split("\t") for line in cli("recommend", "model", 7).stdout.splitlines()]
    assert rows[0] == ["source", "target", "rank", "score", "links_back"]
    assert [int(row[1]) for row in rows[1:]] == [match.id for match in fitted.recommend(7)]
    (tmp_path / "candidates").write_text("1\n2\n\n3\n")
    cli("recommend", "model", "--all", "-k", 2, "--direction", "in", "--candidates", "candidates", "-o", "r.parquet")
    assert pl.read_parquet(tmp_path / "r.parquet").equals(
        fitted.recommend(k=2, direction="in", candidates=[1, 2, 3]).to_frame()
    )
    cli("proximity", "edges.tsv", 3, 4, "--measure", "crw", "--iterations", 5, "-o", "p.csv")
    assert (tmp_path / "p.csv").read_text() == arcvec.CRW(iterations=5).top_k(
        fitted.graph, nodes=[3, 4]
    ).to_frame().write_csv()
    score_lines = cli("score", "model", "-", input="9,3\n1,2\n9,3\n").stdout.splitlines()[1:]
    assert [float(line.split()[2]) for line in score_lines] == pytest.approx(
        fitted.score([9, 1, 9], [3, 2, 3]), rel=1e-5
    )
    assert cli("similar", "model", 7).stdout.split()[5] == str(fitted.most_similar(7)[0].id)
    top_id = fitted.recommend(7)[0].id
    assert str(arcvec.explain(fitted, 7, top_id)[0]) in cli("explain", "model", 7, top_id).stdout
    assert cli("recommend", "model", "--links", "1, 2").stdout.split()[5:7] == [
        "(new)",
        str(arcvec.recommend_for_links(fitted, [1, 2])[0].id),
    ]


def test_info_and_export_reflect_update(cli, tmp_path, fitted):
    assert "u → v is likely when" in cli("info", "model").stdout
    cli("update", "model", "-", "-o", "model", input="5000 1\n")
    for path, added_count in ("edges.tsv", 0), ("model", 1):
        summary = json.loads(cli("info", path, "--json").stdout)
        assert (summary["nodes"], summary["edges"], summary["weighted"]) == (
            1500 + added_count,
            fitted.graph.n_edges + added_count,
            False,
        )
    cli("export", "model", "--format", "npz", "-o", "vectors")
    np.testing.assert_array_equal(np.load(tmp_path / "vectors")["target"], arcvec.update(fitted, [(5000, 1)]).target)


def test_evaluate_gives_same_auc_for_model_and_exported_vectors(cli):
    cli("generate", "--nodes", 800, "-o", "fire.csv")
    cli("split", "fire.csv", "-o", "split")
    cli("embed", "split/train.tsv", "-o", "m", "--method", "hope", "--dim", 16)
    cli("export", "m", "-o", "v.npz")
    model_metrics, npz_metrics = (
        json.loads(cli("evaluate", path, "split", "--json", "--task", "all").stdout) for path in ("m", "v.npz")
    )
    assert model_metrics["auc"] == npz_metrics["auc"] > 0.8
    assert {"nrmse", "degrees", "link_precision@10", "transitive_forward"} <= model_metrics.keys()
    assert "rebuilt_in" in cli("evaluate", "m", "--task", "degrees").stdout


def test_compare_report_escapes_ids_and_labels(cli, tmp_path, community_graph):
    edges = community_graph.edges()[(community_graph.edges() < 700).all(axis=1)]
    (tmp_path / "<i>.csv").write_text("".join(f"<script>{u},<script>{v}\n" for u, v in edges))
    (tmp_path / "labels").write_text(
        "id,label\n" + "".join(f"<script>{u},<img src=${u % 3}$>\n" for u in set(edges[:, 0]))
    )
    results = json.loads(
        cli("compare", "<i>.csv", "--dim", 32, "--report", "r.html", "--labels", "labels", "--json").stdout
    )
    assert results["arcvec"]["map@10"] > results["popularity"]["map@10"]
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;" in page
    assert "&lt;img src=$1$&gt;" in page
    assert not any(text in page for text in ("<script", "<img src=$", "<i>.csv", "http:", "https:"))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("embed missing -o m", 1, "missing: No such file"),
        ("embed missing -o no/m", 1, "cannot write no/m"),
        ("embed model -o m", 1, "is a model"),
        ("embed edges.tsv -o edges.tsv", 2, "overwrite an input"),
        ("embed edges.tsv -o m --method x", 2, "no method"),
        ("embed edges.tsv -o m --dim 0", 2, "--dim must"),
        ("embed edges.tsv -o m --method hope --epochs 3", 2, "--epochs does not apply"),
        ("embed edges.tsv -o m --proximity katz", 2, "pathmix"),
        ("recommend model 1500", 1, "no node '1500'"),
        ("recommend model", 2, "--all"),
        ("recommend edges.tsv 1", 1, "not an arcvec model"),
        ("recommend model 1 -o out.xlsx", 2, ".csv"),
        ("evaluate model --test edges.tsv", 1, "in the training graph"),
    ],
)
def test_invalid_arguments_print_one_line_error(cli, arguments, status, message):
    (line,) = cli(*arguments.split(), status=status).stderr.splitlines()
    assert message in line


@pytest.mark.parametrize("command", ["split edges.tsv -o split", "compare edges.tsv"])
def test_nodes_option_rejects_count_with_one_line_error(cli, command):
    """`--nodes` takes only the path of a node table. The number of sources is `--sources`."""
    (line,) = cli(*command.split(), "--by", "node", "--nodes", 50, status=1).stderr.splitlines()
    assert line.startswith("error: ")
    assert "50: No such file" in line


def test_device_cuda_fails_without_gpu(cli):
    environment = os.environ | {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": ""}
    assert (
        "--device cuda needs"
        in cli("embed", "edges.tsv", "-o", "m", "--device", "cuda", status=1, env=environment).stderr
    )


def test_output_escapes_control_characters_in_ids(cli):
    stderr = cli("embed", "-", "-o", "m", "--dim", 16, input="\x1b[2J,[red]b\n[red]b,c\n").stderr
    output = stderr + cli("recommend", "m", "--all").stdout
    assert "\x1b" not in output
    assert "\\x1b[2J -> [red]b" in output


def test_recommend_exits_without_error_on_broken_pipe(tmp_path):
    command = [*ARCVEC_COMMAND, "recommend", "model", "--all", "-k", "200"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert b"rror" not in process.stderr.read()
    assert process.returncode == 0


def test_embed_shows_progress_bar_on_terminal(tmp_path):
    master_fd, slave_fd = pty.openpty()
    command, environment = (
        [*ARCVEC_COMMAND, "embed", "edges.tsv", "-o", "m", "--dim", "32"],
        os.environ | {"TERM": "xterm"},
    )
    with subprocess.Popen(command, cwd=tmp_path, stderr=slave_fd, env=environment):
        output = b""
        while b"wrote" not in output and b"rror" not in output:
            output += os.read(master_fd, 4096)
    assert b"Training" in output


@pytest.mark.parametrize(("stop_signal", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_interrupted_embed_keeps_old_model_and_resumes_to_identical_bytes(cli, tmp_path, stop_signal, status):
    arguments, original_bytes = (
        ["embed", "edges.tsv", "--dim", "32", "--epochs", "150", "-o"],
        (tmp_path / "model").read_bytes(),
    )
    with subprocess.Popen(
        [*ARCVEC_COMMAND, *arguments, "model", "--checkpoint-every", "0"], cwd=tmp_path, stderr=subprocess.PIPE
    ) as process:
        while not (tmp_path / "model.checkpoint").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(stop_signal)
        assert b"Traceback" not in process.stderr.read()
    assert (process.returncode, (tmp_path / "model").read_bytes()) == (status, original_bytes)
    assert "resuming after epoch" in cli(*arguments, "model", "--resume").stderr
    cli(*arguments, "uninterrupted")
    assert (tmp_path / "model").read_bytes() == (tmp_path / "uninterrupted").read_bytes()
    assert {path.name for path in tmp_path.iterdir()} == {"edges.tsv", "model", "uninterrupted"}


def test_embed_runs_without_writable_kernel_cache(cli, tmp_path):
    """Root ignores permissions, so a regular file occupies the path of each cache directory."""
    package = shutil.copytree(
        Path(arcvec.__file__).parent, tmp_path / "arcvec", ignore=shutil.ignore_patterns("__pycache__")
    )
    for directory in {path.parent for path in package.rglob("*.py")}:
        (directory / "__pycache__").touch()
    environment = os.environ | {"HOME": "/dev/null", "XDG_CACHE_HOME": "/dev/null", "NUMBA_CACHE_DIR": ""}
    process = cli("embed", "edges.tsv", "-o", "m", "--method", "hope", "--dim", 4, env=environment)
    assert "compiling kernels" in process.stderr


@pytest.mark.parametrize(
    ("arguments", "unused_module"),
    [("--help", "numpy"), ("similar model 1", "numba"), ("embed edges.tsv -o m --dim 32", "sklearn")],
)
def test_commands_do_not_import_unused_modules(cli, arguments, unused_module):
    imported = {
        line.split()[-1]
        for line in cli(*arguments.split(), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
    }
    assert not imported & {unused_module, "torch", "ray"}


def test_piped_recommend_does_not_import_polars(cli):
    stderr = cli("recommend", "model", 7, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "polars" not in {line.split()[-1] for line in stderr.splitlines()}


def test_evaluate_skips_and_counts_untestable_rows(cli, tmp_path, fitted):
    new_pairs = [(source, fitted.recommend(source)[source].id) for source in range(8)]
    untestable = [tuple(fitted.graph.edges()[0]), ("guest", 1), (1, 9000), new_pairs[0], (4, 4)]
    results = []
    for pairs in new_pairs, untestable + new_pairs:
        (tmp_path / "test.csv").write_text("source,target\n" + "".join(f"{u},{v}\n" for u, v in pairs))
        process = cli("evaluate", "model", "--test", "test.csv", "--task", "links", "--json")
        results.append(json.loads(process.stdout))
    assert results[1] == results[0] | {"skipped_unknown": 2, "skipped_training": 1, "skipped_duplicate": 2}
    assert "8 of the 13 test rows; skipped 2 with an unknown id, such as 'guest'" in process.stderr
