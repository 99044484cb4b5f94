"""CT events."""
