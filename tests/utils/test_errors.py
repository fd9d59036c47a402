import pytest

import arcvec
from arcvec.errors import format_option, use_cli_option_names
from arcvec.evaluation import split
from arcvec.io.writers.graph import write_edges


@pytest.mark.parametrize(
    ("arguments", "expected_python", "expected_cli"),
    [
        (("n_components",), "n_components", "--dim"),
        (("k", 5), "k=5", "-k 5"),
        (("weight", False), "weight=False", "--no-weight"),
        (("new_only", True), "new_only=True", "--new-only"),
        (("format", "parquet"), "format='parquet'", "--format parquet"),
    ],
)
def test_format_option_uses_python_or_cli_syntax(arguments, expected_python, expected_cli):
    with use_cli_option_names():
        assert format_option(*arguments) == expected_cli
    assert format_option(*arguments) == expected_python


def test_setting_error_names_the_python_argument_or_the_cli_option(cli, tmp_path, community_graph):
    with pytest.raises(arcvec.SettingError, match=r"^reveal must"):
        split(community_graph, reveal=2)
    write_edges(community_graph, tmp_path / "edges.tsv")
    assert "error: --reveal must" in cli("split", "edges.tsv", "-o", "splits", "--reveal", 2, status=2).stderr
