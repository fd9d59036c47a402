"""The manual's examples run, in order, beside a copy of the example data. Its links and its reference are current."""

import re
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.main import get_command

from arcvec.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"^```.*?^```|`[^`\n]*`", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)")
OPTION = re.compile(r"(?<![\w-])--[a-z][\w-]*")
OTHER_OPTIONS = {"--help", "--with"}  # Typer's, and that of scripts/run
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)


def script(name):
    return SimpleNamespace(**runpy.run_path(str(ROOT / "scripts" / name)))


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=name_of)
def test_examples_run(page, clone):
    names = {}
    exec("\n".join(EXAMPLE.findall(page.read_text("utf-8"))), names)
    assert "arcvec" in names
    if "from_faiss" in names:
        assert names["from_faiss"] == [match.id for match in names["embedding"].recommend("json", 5, by="vectors")]


@pytest.mark.parametrize("page", [page for page in PAGES if "```console" in page.read_text("utf-8")], ids=name_of)
def test_commands_print_what_is_shown_and_their_tables_fit(page, clone):
    transcripts = script("transcripts.py")
    for command, shown in transcripts.parse_steps(page):
        printed = transcripts.run_in_terminal(command, clone)
        differences = transcripts.find_differences(
            command, shown, printed, lambda query: transcripts.run_in_terminal(query, clone)
        )
        assert differences == [], f"{command}\n{printed}If this output is right, run scripts/transcripts.py"
        assert [line for line in printed.splitlines() if "  " in line and len(line) > transcripts.COLUMNS] == []


def format_ranking(rows):
    lines = [f"ann  {target}  {rank}  {score}  {name}" for rank, (target, score, name) in enumerate(rows, 1)]
    return "\n".join(["source  target  rank  score  target_name", *lines])


@pytest.mark.parametrize(
    ("shown_rows", "is_match"),
    [
        ([("a", 9.3, "Apple pie"), ("b", 5.4, "Bread")], True),
        ([("a", 9.0, "Apple p…"), ("b", 5.0, "Bread")], True),
        ([("a", 9.0, "Apple pie"), ("c", 5.0, "Cake")], True),  # a near tie across the end of the table
        ([("a", 9.0, "Apple pie"), ("d", 3.4, "Dates")], False),  # no near tie
        ([("a", 9.0, "Apple pie"), ("z", 5.0, "Bread")], False),
        ([("b", 5.0, "Bread"), ("a", 9.0, "Apple pie")], False),
        ([("a", 12.0, "Apple pie"), ("b", 5.0, "Bread")], False),
        ([("a", 9.0, "Apricot…"), ("b", 5.0, "Bread")], False),
        ([("a", 9.0, "Apple pie"), ("b", 5.0, "")], False),
        ([("a", 9.0, "Apple pie")], False),
    ],
)
def test_a_shown_ranking_matches_only_up_to_near_ties(shown_rows, is_match):
    results = [("a", 9.0, "Apple pie"), ("b", 5.0, "Bread"), ("c", 4.9, "Cake"), ("d", 3.4, "Dates")]
    shown, printed, longer = map(format_ranking, (shown_rows, results[:2], results))
    differences = script("transcripts.py").find_differences("arcvec recommend", shown, printed, lambda _: longer)
    assert (differences == []) == is_match


@pytest.mark.parametrize(
    ("shown", "printed", "is_match"),
    [
        ("10.1%  a → b  2 more", "9.9%   a → b  2 more", True),
        ("10.1%  a → b  2 more", "20.1%  a → b  2 more", False),
        ("10.1%  a → b  20 more", "10.1%  a → b  21 more", False),
        ("10.1%  a → b", "10.1%  a → c", False),
        ("it is number 4 for a", "it is number 5 for a", True),
        ("it is number 4 for a", "it is number 40 for a", False),
        ("", "a warning", False),
    ],
)
def test_shown_text_matches_only_up_to_rounding(shown, printed, is_match):
    assert (script("transcripts.py").find_differences("arcvec explain", shown, printed, None) == []) == is_match


def test_the_reference_is_current():
    api_reference = script("api_reference.py")
    is_current = api_reference.PAGE.read_text("utf-8") == api_reference.render_reference()
    assert is_current, "run scripts/api_reference.py"


def test_the_invented_data_is_what_its_script_makes(clone):
    for table in (tables := sorted(Path("examples").glob("*/*.csv"))):
        table.unlink()
    runpy.run_path("examples/make_invented.py", run_name="__main__")
    assert [table for table in tables if table.read_bytes() != (ROOT / table).read_bytes()] == []


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in HEADING.findall(page.read_text("utf-8"))
    }


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("[be]*/README.md")], ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in LINK.findall(CODE.sub("", page.read_text("utf-8"))):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_options_in_the_manual_exist():
    commands = get_command(app).commands.values()
    known = {name for command in commands for option in command.params for name in option.opts + option.secondary_opts}
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    named = {
        name
        for command in re.findall(r"(?:`|^|\$ )((?:--|arcvec )[^`\n]*)", text, re.M)
        for name in OPTION.findall(command)
    }
    assert named - known <= OTHER_OPTIONS


def test_the_readme_leads_to_every_page():
    linked = {ROOT / path for path, _ in LINK.findall(PAGES[0].read_text("utf-8"))}
    assert [name_of(page) for page in PAGES[1:] if page not in linked] == []
