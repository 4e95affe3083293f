"""What a run changed: the original's weights beside the measured model's."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from unsay.core.errors import InputError
from unsay.engine.engine import Engine
from unsay.engine.loading import fingerprint, load
from unsay.settings import Settings
from unsay.store.run import Run


@dataclass(frozen=True)
class Update:
    base: str
    """The original's name or folder."""
    original: Engine
    trained: dict[str, Tensor]
    """The measured model's weights that differ from the original's."""

    @classmethod
    def of(cls, run: Run) -> Self:
        """Both models are checked against the run's hashes, and loaded on the CPU in fp32."""
        base, tested = run.record.inputs.get("model"), run.tested_model
        if not base or base.kind or tested.kind:
            raise InputError(f"{run.path} lacks the weights of a model or of its original")
        if fingerprint(tested.name) != tested.hash:
            raise InputError(f"{tested.name} is not the model that was measured: its hash differs")
        if fingerprint(base.name) != base.hash:
            raise InputError(f"the original, {base.name}, has changed since this run began")
        settings = Settings(device="cpu", precision="fp32")
        original, after = load(base.name, settings), load(tested.name, settings).parameters()
        before = original.parameters()
        for name in sorted(before.keys() | after.keys()):
            if name not in before or name not in after or before[name].shape != after[name].shape:
                raise InputError(f"{tested.name} and its original differ in the shape of {name}")
        trained = {name: weight for name, weight in after.items() if not weight.equal(before[name])}
        if not trained:
            raise InputError(f"{tested.name} has the original's weights, so nothing is exported")
        return cls(base.name, original, dict(trained))
