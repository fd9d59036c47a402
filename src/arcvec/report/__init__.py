"""Rendering of the result of `evaluation.compare` as one self-contained HTML page."""

from arcvec.report.page import write_report

__all__ = ["write_report"]
