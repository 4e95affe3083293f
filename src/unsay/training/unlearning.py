"""The unlearning loop, which stops by itself at the target or at the utility floor."""

import json
import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from unsay import progress
from unsay.engine.model import Engine
from unsay.engine.prompts import Item
from unsay.engine.weights import trainable
from unsay.errors import UnsayError
from unsay.files import write_text
from unsay.losses.likelihood import FORGET_LOSSES, negative_log_likelihood
from unsay.queries import Query
from unsay.rundir import Run
from unsay.scores import Scores
from unsay.training.checkpoint import Checkpoint, assign
from unsay.training.gradients import Term, accumulate
from unsay.training.material import Material, some
from unsay.training.shielding import Shield

_WARM_UP = 2
_SETBACKS = 3
_MASKED_LOOKS = 2
_SHIELD_ROWS = 64


@dataclass
class _State:
    """All that a checkpoint needs beside the weights."""

    safe: dict[str, Tensor]
    """The last weights that kept to the utility floor."""
    stride: float = 0.0
    setbacks: int = 0
    spoken: list[tuple[Any, float]] = field(default_factory=list)
    """Phrasings that the model fell back on, each with its score when first seen."""
    log: list[dict[str, Any]] = field(default_factory=list)


def unlearn(
    run: Run, engine: Engine, queries: Sequence[Query], sources: Sequence[str]
) -> dict[str, Any]:
    settings = run.settings
    material = Material(engine, queries, sources, settings)
    if not material.knows_sources:
        run.note("The model knew none of the forget facts in the source languages.")
    if not material.watched_retain.cells:
        run.note("The model knew none of the retain facts, so no utility floor guarded training.")
    with trainable(engine.model, (settings.first_layer, settings.last_layer)) as weights:
        return _Unlearner(run, engine, material, weights).train()


class _Unlearner:
    def __init__(
        self, run: Run, engine: Engine, material: Material, weights: dict[str, Parameter]
    ) -> None:
        self.run, self.settings = run, run.settings
        self.engine, self.material, self.weights = engine, material, weights
        pools = (material.retain_near, material.retain_far)
        shielded = [
            item
            for pool in pools
            for item in some(pool, _SHIELD_ROWS, self.settings.seed, "shield")
        ]
        self.shield = Shield(engine, weights, shielded)
        self.checkpoint = Checkpoint(run.private / "checkpoint.pt", weights)
        saved = self.checkpoint.restore()
        self.state = _State(**saved) if saved else _State(self._snapshot())
        if not saved:
            self.state.log.append({"step": 0, "residual_access": 1.0, "retained_access": 1.0})

    def train(self) -> dict[str, Any]:
        state, reason = self.state, "step limit"
        with progress.task("Unlearning", self.settings.max_steps) as advance:
            advance(len(state.log) - 1)
            for step in range(len(state.log), self.settings.max_steps + 1):
                if stop := self._step(step):
                    reason = stop
                    break
                self.checkpoint.save_if_due(vars(state))
                advance(1)
        write_text(
            self.run.path / "training.jsonl", "".join(json.dumps(line) + "\n" for line in state.log)
        )
        if state.log[-1]["residual_access"] == 1:
            raise UnsayError(
                f"unlearning changed nothing before the {reason}; try a smaller --step-size, "
                "a lower --utility-floor or more retain rows"
            )
        last = state.log[-1]
        return {"method": self.settings.method, "steps": last["step"], "stopped_at": reason} | {
            f"tuning_{name}": last[name] for name in ("residual_access", "retained_access")
        }

    def _step(self, step: int) -> str | None:
        """Take one step and look. Returns the reason to stop, if there is one."""
        state = self.state
        forget_loss, retain_loss = accumulate(self.engine, self._terms(step))
        norm, slope = self.shield.project()
        if not (math.isfinite(norm) and slope > 0):
            raise UnsayError(
                f"the gradient at step {step} is zero or not finite; try --precision fp32"
            )
        # Measured in the loss it buys, one step size suits models of any scale.
        state.stride = state.stride or self.settings.step_size / slope
        self.shield.descend(state.stride * min(1, step / _WARM_UP) / norm)
        line = {
            "step": step,
            "forget_loss": forget_loss,
            "retain_loss": retain_loss,
            "stride": state.stride,
        }
        retained = self._retained()
        if retained is not None and not retained >= self.settings.utility_floor:
            # Go back, and go on in shorter steps, which lands close to the floor and never below.
            assign(self.weights, state.safe)
            state.stride /= 2
            state.setbacks += 1
            state.log.append(state.log[-1] | line | {"undone": True})
            return (
                "utility floor"
                if state.setbacks > _SETBACKS + (step == state.setbacks) * 4
                else None
            )
        state.safe = self._snapshot()
        residual, worst_fact = self._residual()
        state.log.append(line | {"residual_access": residual, "retained_access": retained})
        faded = residual <= self.settings.target and worst_fact <= 4 * self.settings.target
        return "target" if faded and self._is_silent() else None

    def _terms(self, step: int) -> list[Term]:
        settings, material, spoken = self.settings, self.material, self.state.spoken
        items = [*material.forget_items, *(Item(*fields) for fields, _ in spoken)]
        totals = torch.cat([material.reference.total, torch.tensor([total for _, total in spoken])])
        reference = Scores(totals, torch.tensor([len(item.targets) for item in items]))
        rows = some(range(len(items)), settings.batch_size, settings.seed, "forget", step)
        half = -(-settings.batch_size // 3)
        far = some(material.retain_far, half, settings.seed, "far", step)
        near = some(material.retain_near, 2 * half - len(far), settings.seed, "near", step)
        loss = partial(FORGET_LOSSES[settings.method], beta=settings.beta)
        return [
            Term(loss, [items[row] for row in rows], reference=reference[rows]),
            Term(negative_log_likelihood, near + far, settings.retain_weight),
        ]

    def _retained(self) -> float | None:
        if not self.material.watched_retain.cells:
            return None
        now, before = self.material.watched_retain.access(self.engine)
        return float(torch.minimum(now, before).sum() / before.sum())

    def _residual(self) -> tuple[float, float]:
        """Over all watched cells, and for the fact that is best remembered."""
        watched = self.material.watched_forget
        now, before = watched.access(self.engine)
        facts: dict[str, list[int]] = {}
        for place, cell in enumerate(watched.cells):
            facts.setdefault(cell.query.id, []).append(place)
        worst = max(float(now[own].sum() / before[own].sum()) for own in facts.values())
        return float(now.sum() / before.sum()), worst

    def _is_silent(self) -> bool:
        """Whether greedy replies have stopped leaking. New phrasings join the forget rows."""
        leaking, items = self.material.still_spoken()
        seen = {*self.material.forget_items, *(Item(*fields) for fields, _ in self.state.spoken)}
        fresh = [item for item in items if item not in seen]
        totals = self.engine.score(fresh).total.tolist()
        self.state.spoken += zip(map(astuple, fresh), totals, strict=True)
        self.state.log[-1]["leaking"] = leaking
        # A masked model's reply cannot join the forget rows, so waiting longer would not end it.
        looks = sum("leaking" in line for line in self.state.log)
        return not leaking or (self.engine.masked and looks >= _MASKED_LOOKS)

    def _snapshot(self) -> dict[str, Tensor]:
        return {name: weight.detach().to("cpu", copy=True) for name, weight in self.weights.items()}
