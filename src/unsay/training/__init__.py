"""Changing weights: unlearning facts and teaching them."""
