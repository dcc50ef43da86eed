"""Layers, losses and ready models."""
