"""From a user's files to checked queries."""
