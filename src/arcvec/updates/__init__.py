"""Updating a fitted model: reading the changes, deciding what to retrain, and keeping the embedding space."""
