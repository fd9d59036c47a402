"""The data of a fitted model, which training produces and queries and updates read, and its file format."""
