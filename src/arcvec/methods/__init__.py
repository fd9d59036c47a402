"""The embedding methods. Each combines a proximity with a training algorithm to turn a `Graph` into a `Model`.

`registry` creates a method by name, `fitting` runs it, and `arcvec.updates` uses it to retrain a model.
"""
