"""Displacement fields: finding them among files, and reading them."""
