from arcvec.cli.table_layout import format_aligned, truncate_columns, wrap_column

ROWS = [("id", "query", "result"), ("1", "the same long title", "一二三四五六七八"), ("2", "the same long title", "b")]


def test_truncate_columns_starts_with_column_of_fewest_distinct_values():
    assert truncate_columns(ROWS, [1, 2], 80) == list(map(list, ROWS))
    assert truncate_columns(ROWS, [2, 1], 35)[1] == ["1", "the same lon…", "一二三四五六七八"]
    assert truncate_columns(ROWS, [1, 2], 28)[1] == ["1", "the same l…", "一二三四五…"]


def test_wrap_column_preserves_all_text():
    rows = [("seed", "0"), ("settings", "dim: 128, samples: 64, a-word-longer-than-the-line")]
    assert format_aligned(wrap_column(rows, 1, 28)).splitlines() == [
        "seed      0",
        "settings  dim: 128, samples:",
        "          64,",
        "          a-word-longer-than-the-line",
    ]
