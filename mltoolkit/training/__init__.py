"""Plain training: one run, in one process and in memory."""
