"""The functions that users call to train, compare and plan."""
