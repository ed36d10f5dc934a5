"""The results of this package's own methods."""
