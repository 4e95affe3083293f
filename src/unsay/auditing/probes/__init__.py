"""Attacks on a model. Each returns rows of numbers."""
