"""The file format of runs and comparisons."""
