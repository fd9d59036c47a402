"""Run the commands in the documentation's `console` blocks, and write their output back into the pages.

tests/test_docs.py uses `find_differences` to compare a page's output with a command's actual output.
"""

import math
import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
CONSOLE_BLOCK = re.compile(r"^```console\n(.*?)^```", re.MULTILINE | re.DOTALL)
STEP = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)  # a command, and the output under it
ARCVEC_SHELL_FUNCTION = f'arcvec() {{ {shlex.quote(sys.executable)} -m arcvec "$@"; }}'
COLUMNS = 80  # the terminal width
RANKING_HEADER = re.compile(r"source +target +rank +score\b")
NUMBER = re.compile(r"(-?\d+\.\d+(?:e[-+]?\d+)?)")  # decimals only: integers are compared as text
EXPLAINED_RANK = re.compile(r"it is number (\d+)")
# Training amplifies the rounding differences between instruction sets. Across AVX-512, AVX2 and SSE2, the pages' logits
# moved by up to 1.5 and their cosines by 0.03. Results up to 0.9 apart changed order, which moved rank 2 to rank 11.
LOGIT_TOLERANCE, COSINE_TOLERANCE = 2.0, 0.06
TIE_FRACTION = 0.6  # of those tolerances: results whose scores are closer may change order
RANK_FACTOR = 5  # a shown result must stay within this multiple of the table's `k`
RANK_TOLERANCE = 3  # of the rank that `explain` prints
RELATIVE_TOLERANCE = 0.1  # of any other decimal number


class RankingRow(NamedTuple):
    pair: tuple[str, str]  # the source and the target
    rank: int
    score: str
    other_cells: list[str]


def find_pages():
    """Return the Markdown pages that contain at least one `console` command."""
    return [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if parse_steps(page)]


def parse_steps(page):
    """Return the (command, shown output) pairs of all `console` blocks in `page`."""
    return [step for block in CONSOLE_BLOCK.findall(page.read_text("utf-8")) for step in STEP.findall(block)]


def run_in_terminal(command, directory):
    """Run the shell `command` in `directory`, and return the standard output that it writes to a pseudoterminal."""
    master_fd, slave_fd = pty.openpty()
    environment = os.environ | {"COLUMNS": str(COLUMNS), "PYTHONIOENCODING": "utf-8"}
    shell = ["bash", "-ec", f"{ARCVEC_SHELL_FUNCTION}; {command}"]
    with subprocess.Popen(shell, cwd=directory, env=environment, stdout=slave_fd, stderr=subprocess.PIPE) as process:
        os.close(slave_fd)
        output = b""
        # Linux signals the end of a pseudoterminal's output with an OSError.
        with os.fdopen(master_fd, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                output += chunk
        stderr = process.stderr.read().decode()
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{stderr}")
    return output.decode().replace("\r\n", "\n")


def find_differences(command, shown, printed, run_command):
    """Return a message for each difference between `shown` and `printed` that a change of processor cannot explain.

    `run_command(command)` returns a command's output. It is used to repeat a query with a larger `-k` when needed.
    """
    shown_lines, printed_lines = shown.splitlines(), printed.splitlines()
    if len(shown_lines) != len(printed_lines):
        return [f"expected {len(shown_lines)} lines, got {len(printed_lines)}"]
    if RANKING_HEADER.match(shown) and shown_lines[0].split() == printed_lines[0].split():
        return list(compare_rankings(command, parse_ranking(shown), parse_ranking(printed), run_command))
    line_pairs = zip(shown_lines, printed_lines, strict=True)
    return [f"expected {expected!r}, got {line!r}" for expected, line in line_pairs if not match_line(expected, line)]


def parse_ranking(output):
    rows = (re.split(r" {2,}", line.strip()) for line in output.splitlines()[1:])
    return [RankingRow((source, target), int(rank), score, cells) for source, target, rank, score, *cells in rows]


def compare_rankings(command, shown_rows, printed_rows, run_command):
    """Yield a message for each shown row that does not match the actual results.

    A row matches if its pair is a result with the same cells and a close score, and nearly ties for the shown rank.
    """
    tolerance = COSINE_TOLERANCE if "arcvec similar" in command else LOGIT_TOLERANCE
    results, depth = {row.pair: row for row in printed_rows}, RANK_FACTOR * max(row.rank for row in shown_rows)
    if any(row.pair not in results for row in shown_rows):
        results = {row.pair: row for row in parse_ranking(run_command(f"{command} -k {depth}"))}
    for shown, printed in zip(shown_rows, printed_rows, strict=True):
        if (result := results.get(shown.pair)) is None:
            yield f"{shown.pair} is not among the first {depth} results"
        elif shown.rank != printed.rank or not match_score(result.score, printed.score, TIE_FRACTION * tolerance):
            yield f"expected {shown.pair} at rank {shown.rank}, got {printed.pair} at rank {printed.rank}"
        elif not match_score(shown.score, result.score, tolerance):
            yield f"expected the score {shown.score} for {shown.pair}, got {result.score}"
        elif not all(match_cell(*cells) for cells in zip_longest(shown.other_cells, result.other_cells, fillvalue="")):
            yield f"expected {shown.other_cells} for {shown.pair}, got {result.other_cells}"


def match_score(expected, actual, tolerance):
    """Return whether two printed scores are within `tolerance`. Two integers are counts, which must be equal."""
    are_counts = expected.isdigit() and actual.isdigit()
    return abs(float(expected) - float(actual)) <= (0 if are_counts else tolerance)


def match_cell(expected, actual):
    """Compare two cells up to the first truncation, whose position depends on the width of the score column."""
    lengths = [len(cell) - 1 for cell in (expected, actual) if cell.endswith("…")]
    length = min(lengths, default=None)
    return expected[:length] == actual[:length]


def match_line(expected, actual):
    """Compare two lines, allowing RANK_TOLERANCE in an explained rank and RELATIVE_TOLERANCE in decimal numbers."""
    if all(ranks := [EXPLAINED_RANK.match(line) for line in (expected, actual)]):
        is_rank_close = abs(int(ranks[0][1]) - int(ranks[1][1])) <= RANK_TOLERANCE
        return is_rank_close and expected[ranks[0].end() :] == actual[ranks[1].end() :]
    expected_parts, actual_parts = (NUMBER.split(" ".join(line.split())) for line in (expected, actual))
    return expected_parts[::2] == actual_parts[::2] and all(
        math.isclose(float(first), float(second), rel_tol=RELATIVE_TOLERANCE)
        for first, second in zip(expected_parts[1::2], actual_parts[1::2], strict=True)
    )


def refresh_page(page, directory):
    """Run the commands of `page` in `directory`, and replace the output that the page shows."""

    def rerun_step(step):
        return f"$ {step[1]}\n{run_in_terminal(step[1], directory)}"

    def rerun_block(block):
        return f"```console\n{STEP.sub(rerun_step, block[1])}```"

    page.write_text(CONSOLE_BLOCK.sub(rerun_block, page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]) if sys.argv[1:] else find_pages():
        with tempfile.TemporaryDirectory() as directory:
            shutil.copytree(ROOT / "examples", Path(directory) / "examples")
            refresh_page(page, directory)
