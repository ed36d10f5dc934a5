"""Minimal pairs, and the layouts that they are published in."""
