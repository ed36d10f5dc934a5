"""Figures, drawn from data frames alone."""
