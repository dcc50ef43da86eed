"""Datasets and their preprocessing."""
