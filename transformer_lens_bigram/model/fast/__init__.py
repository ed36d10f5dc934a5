"""The engine that runs a model over many batches, and the shortcuts that it tries."""
