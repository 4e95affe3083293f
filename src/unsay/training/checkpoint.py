"""Training state on disk, so that a killed run continues as if it had not been."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unsay.core.files import replacing
from unsay.engine.weights import assign

SECONDS_BETWEEN = 60.0


class Checkpoint:
    def __init__(self, path: Path, weights: Mapping[str, Tensor]) -> None:
        self.path, self.weights = path, weights
        self._saved_at = time.monotonic()

    def restore(self) -> dict[str, Any] | None:
        """Put the saved weights in place and return the state saved with them, if there is one."""
        if not self.path.exists():
            return None
        saved = torch.load(self.path, map_location="cpu", weights_only=True)
        assign(self.weights, saved["weights"])
        return dict(saved["state"])

    def save_if_due(self, state: Mapping[str, Any]) -> None:
        if time.monotonic() - self._saved_at >= SECONDS_BETWEEN:
            weights = {name: weight.detach() for name, weight in self.weights.items()}
            with replacing(self.path) as aside, aside.open("wb") as file:
                torch.save({"weights": weights, "state": dict(state)}, file)
            self._saved_at = time.monotonic()
