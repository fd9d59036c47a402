"""The `Proximity` API, and the fixed proximities of the HOPE and ELTRA papers.

A proximity scores how close a target node is to a source node. The embedding methods train on these scores.
"""
