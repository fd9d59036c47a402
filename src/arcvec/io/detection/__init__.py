"""Inference of a file's format, dialect, header and column roles."""
