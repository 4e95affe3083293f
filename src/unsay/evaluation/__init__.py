"""Measuring what a model gives away, cell by cell."""
