"""The ranker and the relation classifier of a graph with several relations.

`steps` arranges the graph for walks, and `lanes` fits the weights by which they retrieve candidates. `scorer` retrieves
and scores the candidates of one relation, from the `features`. `classifier` predicts a given pair's relation, and
`paths` lists the walks behind a score. For training, `folds` holds out edges, and `fitting` fits the MLPs.
docs/default-method.md describes the algorithm.
"""
