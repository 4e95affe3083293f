"""The checks that a translation or a paraphrase must pass."""
