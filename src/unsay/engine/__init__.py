"""The one way to a model: `Engine` scores and generates, and `internals` looks inside."""
