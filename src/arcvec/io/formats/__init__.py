"""Parsers for the supported file formats. Each converts a file's bytes to a `Table` or directly to `Edges`."""
