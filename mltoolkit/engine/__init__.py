"""Builds a training job from its settings. This is the only package that knows every feature."""
