"""Fitting patterns, mapping heads, and comparing models and corpora."""
