"""The audit: attempts to get the facts back, and what they show."""
