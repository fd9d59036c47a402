"""Reading a file in blocks gives the same result as reading it at once."""

import bz2
import gzip

import numpy as np
import pytest

import arcvec
from arcvec.io import reader
from arcvec.io.formats import large_table
from arcvec.io.options import ReadOptions

ROWS = np.random.default_rng(0).integers(1, 900, (6000, 3)).tolist()
PLAIN_TEXT = "".join(f"{source}\t{target}\n" for source, target, _ in ROWS)
LATE_OFFSET = PLAIN_TEXT.index("\n", len(PLAIN_TEXT) - 500) + 1

BLOCKWISE_CASES = {
    "plain": PLAIN_TEXT,
    "no final newline": PLAIN_TEXT[:-1],
    "blank lines at the end": PLAIN_TEXT + "\n\n",
    "Windows": "\ufeffsource,target\r\n" + PLAIN_TEXT.replace("\t", ",").replace("\n", "\r\n"),
    "banner": "# Undirected graph\n# FromNodeId ToNodeId\n" + PLAIN_TEXT,
    "weights": "user item weight\n" + "".join("{} {} {}\n".format(*row) for row in ROWS),
    "times": "time,from,to\n" + "".join("{},{},{}\n".format(*row) for row in ROWS),
    "gzip": gzip.compress(PLAIN_TEXT.encode()),
    "bz2": bz2.compress(PLAIN_TEXT.encode()),
}
LATE_LINES = "007\t8\n", "ann\tbob\n", "# note\n", "\n", "5\n", "1\t2\t3\n", "5000000000\t1\n", "1\t\0\n", "1" * 2**18
WHOLE_FILE_CASES = {
    repr(line[:12]): PLAIN_TEXT[:LATE_OFFSET] + line + PLAIN_TEXT[LATE_OFFSET:] for line in LATE_LINES
} | {
    "truncated gzip": gzip.compress(PLAIN_TEXT.encode())[:-200],
    "Matrix Market": f"%%MatrixMarket matrix coordinate pattern general\n900 900 {len(ROWS)}\n" + PLAIN_TEXT,
    "late text in another encoding": PLAIN_TEXT.encode() + b"caf\xe9\t1\n",
}


def read_summary_or_error(path):
    try:
        read_result = reader.read_input(path, ReadOptions())
    except arcvec.InputError as error:
        return str(error)
    events = [None if column is None else column.tolist() for column in read_result.graph.to_events()]
    return (
        read_result.graph.ids.tolist(),
        events,
        read_result.count_skipped_rows(),
        read_result.graph.input_schema,
        read_result.first_edge,
    )


@pytest.mark.parametrize("name", BLOCKWISE_CASES | WHOLE_FILE_CASES)
def test_blockwise_read_equals_whole_file_read(write_file, monkeypatch, name):
    path = write_file((BLOCKWISE_CASES | WHOLE_FILE_CASES)[name])
    expected, whole_file_reads, open_file = read_summary_or_error(path), [], reader.open_file
    monkeypatch.setattr(large_table, "BLOCK_BYTES", 7001)
    monkeypatch.setattr(reader, "open_file", lambda *arguments: whole_file_reads.append(path) or open_file(*arguments))
    assert read_summary_or_error(path) == expected
    assert bool(whole_file_reads) == (name in WHOLE_FILE_CASES)


def test_row_count_exceeding_memory_is_rejected_after_first_blocks(write_file, monkeypatch):
    monkeypatch.setattr(large_table, "BLOCK_BYTES", 7001)
    monkeypatch.setattr("arcvec.io.formats.large_table.get_available_memory", lambda: 150_000)
    with pytest.raises(arcvec.ArcvecError, match=r"reading about [56],\d+ rows needs"):
        arcvec.read_graph(write_file(PLAIN_TEXT))
