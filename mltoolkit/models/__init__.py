"""A network with its preprocessing and its task."""
