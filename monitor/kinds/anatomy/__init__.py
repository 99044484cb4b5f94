"""Fractions' displacement fields."""
