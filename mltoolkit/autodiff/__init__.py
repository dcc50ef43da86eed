"""Reverse-mode automatic differentiation of numpy code. Read tape.py, tensor.py and rules.py, in that order."""
