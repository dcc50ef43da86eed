"""Skip small parameter updates."""
