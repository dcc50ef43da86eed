"""Runs and comparisons, with their tables and figures."""
