"""Training state on disk, so that a killed run continues as if it had not been."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unsay.core.errors import UnsayError, first_line
from unsay.core.files import replacing
from unsay.core.processes import main_only
from unsay.engine import shards
from unsay.engine.forward import is_out_of_memory
from unsay.engine.weights import assign

SECONDS_BETWEEN = 60.0
# Saves that take longer are spaced out in proportion, so that they take a twentieth of the time.
_QUICK_SAVE_SECONDS = 3.0


class Checkpoint:
    def __init__(self, path: Path, weights: Mapping[str, Tensor]) -> None:
        self.path, self.weights = path, weights
        self._due = time.monotonic() + SECONDS_BETWEEN

    def restore(self) -> dict[str, Any] | None:
        """Put the saved weights in place and return the state saved with them, if there is one."""
        if not self.path.exists():
            return None
        try:
            # Mapped, the file is in the host's memory once, and not once for each shard.
            mapped = any(map(shards.is_sharded, self.weights.values()))
            saved = torch.load(self.path, map_location="cpu", weights_only=True, mmap=mapped)
            values = {n: saved["weights"][n].view(w.shape) for n, w in self.weights.items()}
            state = dict(saved["state"])
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise UnsayError(
                f"{self.path} is damaged ({first_line(error).partition('. ')[0]}); delete it, and "
                "the same command trains again from the first step"
            ) from error
        assign(self.weights, values)
        return state

    def save_if_due(self, state: Mapping[str, Any]) -> None:
        if (started := self._now_if_due()) is None:
            return
        weights = {name: weight.detach() for name, weight in self.weights.items()}
        self._write(shards.for_saving({"weights": weights, "state": dict(state)}))
        now = time.monotonic()
        self._due = now + SECONDS_BETWEEN * max(1, (now - started) / _QUICK_SAVE_SECONDS)

    @main_only
    def _now_if_due(self) -> float | None:
        return now if (now := time.monotonic()) >= self._due else None

    @main_only
    def _write(self, saved: dict[str, Any]) -> None:
        with replacing(self.path) as aside, aside.open("wb") as file:
            torch.save(saved, file)
