"""Figures, drawn from DataFrames and arrays. Importing this package does not load matplotlib."""
