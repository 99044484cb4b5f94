"""Measuring the checks on a site's own history."""
