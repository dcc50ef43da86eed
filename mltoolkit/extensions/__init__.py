"""Optional features. Each attaches to a training step when the step is built."""
