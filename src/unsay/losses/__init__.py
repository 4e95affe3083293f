"""Losses: arithmetic on `Scores`, one value per query. None sees a model, a batch or a device."""
