"""The checks of one plan."""
