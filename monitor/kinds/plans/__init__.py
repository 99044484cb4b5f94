"""Radiotherapy plans."""
