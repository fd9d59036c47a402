"""The MLP's input features for (source, target) pairs, with one module per kind of feature.

Each feature has a name. The names are keys in saved models, so changing one requires a migration.
"""
