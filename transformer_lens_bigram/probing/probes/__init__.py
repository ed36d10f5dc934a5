"""The kinds of probe, and their training."""
