"""Queries on a fitted model. `arcvec.embedding.Embedding` is the entry point to most of them.

`pipeline` runs the stages of a query, which `options` configures: `query` resolves the ids, `filters` builds the
filters, `two_stage_search` (retrieval, features, ranking) or `exact_search` finds the top k, and `results` assembles
the rankings. The other modules handle unseen nodes, explanations, name search and classifier features.
"""
