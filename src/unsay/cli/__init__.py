"""The `unsay` command."""
