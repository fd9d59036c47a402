"""PathMix and the ranker: metapath walks retrieve candidate targets, and an MLP scores their features.

At query time, `walker` runs the walks, `mix` weights them, `features` describes each (source, target) pair, and `mlp`
scores it; `evaluator` combines these steps. For training, `folds` holds out edges, `examples` labels the candidates,
`fitting` fits the mix and the MLP, and `ranker` fits a correction that also uses the trained embeddings.
`pathmix` is the public entry point. See docs/default-method.md for the algorithm.
"""
