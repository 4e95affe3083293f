"""Whole experiments, built from the verbs. Start at `protocols`."""
