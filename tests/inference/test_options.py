"""`QueryOptions` is the only declaration of the query options, and a query's result carries its warnings."""

import inspect
import subprocess
import sys
from dataclasses import fields

import pytest

import arcvec
from arcvec.inference.options import QueryOptions, RecommendKeywords, SimilarKeywords


def test_keyword_types_match_the_fields():
    keywords = RecommendKeywords.__annotations__ | SimilarKeywords.__annotations__
    expected = {field.name: field.type for field in fields(QueryOptions) if field.name != "k"}
    assert {name: annotation.__forward_arg__ for name, annotation in keywords.items()} == expected


def test_signatures_show_the_options_and_reject_other_keywords(fitted):
    assert inspect.signature(fitted.recommend).parameters["unknown"].default == QueryOptions.unknown
    with pytest.raises(TypeError, match=r"most_similar\(\) got an unexpected keyword argument 'direction'"):
        fitted.most_similar(1, direction="in")


def test_importing_the_options_does_not_import_numpy():
    program = "import sys, arcvec.inference.options; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_pipeline_returns_the_warnings_that_the_api_logs(fitted, caplog):
    options = {"candidates": [1, "missing"], "unknown": "skip"}
    result = fitted.pipeline.recommend("nobody", QueryOptions(**options))
    assert len(result.warnings) == 2
    list(result.batches)
    assert caplog.messages == []
    fitted.recommend("nobody", **options)
    assert caplog.messages == result.warnings


def test_skipped_links_are_logged_before_the_error(fitted, caplog):
    with pytest.raises(arcvec.InputError, match="at least one link"):
        arcvec.recommend_for_links(fitted, ["nobody"])
    assert caplog.messages == ["links: skipped 1 unknown id, such as 'nobody'"]
