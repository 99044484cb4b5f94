"""Measuring the models on a site's own plans."""
