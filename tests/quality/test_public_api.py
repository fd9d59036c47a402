"""The type annotations and docstrings of the public API, as mypy and `help()` report them."""

import inspect
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import arcvec
from arcvec import evaluation, report

PREAMBLE = ["import arcvec", "from arcvec import evaluation", "embedding = arcvec.load('model')"]
INVALID_CALLS = [
    "arcvec.ArcVek()",
    "arcvec.ArcVec(n_componets=16)",
    "arcvec.ArcVec(n_components='x')",
    "arcvec.ArcVec().fitt([])",
    "arcvec.HOPE(epochs=3)",
    "embedding.recommend('a', new_onyl=True)",
    "embedding.recommend('a', direction='up')",
    "embedding.most_similar('a', direction='in')",
    "evaluation.split([], by='date')",
    "evaluation.compare([], epohcs=3)",
    "evaluation.evaluate(embedding, tasks=['link'])",
]
RETURN_TYPES = {
    "embedding.recommend('a')": r"list\[.*Match.*\]",
    "embedding.recommend(7, new_only=True)": r"list\[.*Match.*\]",
    "embedding.recommend(['a', 'b'])": r".*\.Rankings",
    "embedding.recommend()": r".*\.Rankings",
    "embedding.most_similar('a')": r"list\[.*Match.*\]",
    "embedding.score('a', 'b')": r".*float",
    "arcvec.ELTRA(16, epochs=3).fit([]).embedding_": r".*\.Embedding",
}
PUBLIC_OBJECTS = {name: getattr(package, name) for package in (arcvec, evaluation, report) for name in package.__all__}
DOCUMENTED_NAMES = [
    name for name, value in PUBLIC_OBJECTS.items() if not (inspect.isclass(value) and issubclass(value, Exception))
]


@pytest.fixture(scope="module")
def mypy_messages(tmp_path_factory):
    """The messages that mypy reports for each line of a sample program."""
    if not find_spec("mypy"):
        pytest.skip("the [lint] extra is not installed")
    lines = [*PREAMBLE, *INVALID_CALLS, *(f"reveal_type({call})" for call in RETURN_TYPES)]
    program = tmp_path_factory.mktemp("types") / "program.py"
    program.write_text("\n".join(lines))
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(program)]
    process = subprocess.run(command, cwd=root, capture_output=True, text=True, env=os.environ | {"NO_COLOR": "1"})
    messages = dict.fromkeys(lines, "")
    for line_number, message in re.findall(r"program\.py:(\d+): (.*)", process.stdout):
        messages[lines[int(line_number) - 1]] += message
    return messages


def test_mypy_accepts_valid_calls(mypy_messages):
    assert [line for line, message in mypy_messages.items() if "error:" in message and line not in INVALID_CALLS] == []


@pytest.mark.parametrize("line", INVALID_CALLS)
def test_mypy_rejects_an_invalid_call(mypy_messages, line):
    assert mypy_messages[line].startswith("error:")


@pytest.mark.parametrize("call", RETURN_TYPES)
def test_mypy_infers_the_return_type(mypy_messages, call):
    assert re.fullmatch(f'note: Revealed type is "{RETURN_TYPES[call]}"', mypy_messages[f"reveal_type({call})"])


@pytest.mark.parametrize("name", DOCUMENTED_NAMES)
def test_docstring_names_the_parameters_and_has_an_example(name):
    docstring = inspect.cleandoc(PUBLIC_OBJECTS[name].__doc__ or "")
    parameters = inspect.signature(PUBLIC_OBJECTS[name]).parameters
    assert [parameter for parameter in parameters if not re.search(rf"\b{parameter}\b", docstring)] == []
    assert ">>>" in docstring
