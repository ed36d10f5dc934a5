"""Scoring patterns against a corpus, beside controls."""
