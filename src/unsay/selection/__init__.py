"""Choosing the source languages."""
