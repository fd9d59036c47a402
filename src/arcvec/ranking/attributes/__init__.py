"""Node similarity by attributes, independent of the edges. The attribute features and cold-start ranking use it."""
