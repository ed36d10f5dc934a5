"""Detecting TransformerLens's weight processing, and undoing it from the checkpoint."""
