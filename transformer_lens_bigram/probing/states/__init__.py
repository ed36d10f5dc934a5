"""Extracting word states from a model, and keeping them on disk."""
