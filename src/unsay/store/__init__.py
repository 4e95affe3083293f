"""The run directory and the tables in it."""
