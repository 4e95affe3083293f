"""Documents as what is forgotten."""
