"""Readers for node tables (ids, names and attributes), and for files that refer to a graph's nodes by id.

`reader.py` is the entry point for node tables, and `references.py` for pairs, labels and id lists.
"""
