"""Sentences with their trees, minimal pairs, and the files that both come in."""
