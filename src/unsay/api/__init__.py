"""The verbs. Each returns the value that its command prints with `--json`."""
