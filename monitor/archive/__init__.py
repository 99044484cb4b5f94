"""Verifying, exporting, backing up and erasing what is stored."""
