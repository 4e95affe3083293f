"""Whole experiments, built from the verbs."""
