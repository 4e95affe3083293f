"""The one way to a model: `Engine.score`, `Engine.generate` and `Engine.states`."""
