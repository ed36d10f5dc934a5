"""A model's tokens: their text, which are special, and which are words."""
