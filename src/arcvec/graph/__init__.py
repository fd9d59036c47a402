"""The graph data structures, which the readers build and all later stages use.

A graph is a pair of CSR matrices and a map from ids to rows. A "row" is a node's index, and an "event" is one
occurrence of an edge. Other modules here analyze event times, hold out edges and apply updates.
"""
