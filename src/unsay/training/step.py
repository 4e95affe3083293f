"""One step of any method: its rows, its gradient, its length."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from unsay.core.errors import UnsayError
from unsay.core.scores import Scores
from unsay.engine.engine import Engine, Original
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import snapshot, swapped
from unsay.losses.base import needs_of
from unsay.losses.forget import npo_odds
from unsay.losses.methods import Method
from unsay.settings import Settings
from unsay.training.data import UnlearningData, seeded_sample
from unsay.training.gradients import Term, accumulate, linearized
from unsay.training.optimizers import AdamW, Optimizer, ProjectedDescent, gradient_norm
from unsay.training.projection import GradientProjector

_WARM_UP = 2


@dataclass
class StepState:
    """What a descent carries from one step to the next."""

    stride: float = 0.0
    multiplier: float | None = None
    """A primal-dual method's present weight on the retain loss."""
    spoken: list[tuple[Any, float]] = field(default_factory=list)
    """Phrasings that the model fell back on, each with its score when first seen."""


class UnlearningStep:
    """Made while the weights are the original's."""

    def __init__(
        self,
        engine: Engine,
        material: UnlearningData,
        weights: Mapping[str, Parameter],
        method: Method,
        settings: Settings,
        original: Original | None,
    ) -> None:
        self.engine, self.material, self.weights = engine, material, weights
        self.method, self.settings, self.original = method, settings, original
        self.pace = StepState()
        self.optimizer: Optimizer = (
            ProjectedDescent(GradientProjector(engine, weights, material.shielded))
            if method.optimizer == "shielded"
            else AdamW(weights)
        )
        if "refusal" in needs_of(method.forget):
            self._refusals = material.refusals()
            self._refusals_before = engine.score(self._refusals)

    def step(self, number: int) -> dict[str, Any]:
        """Take step `number`, counted from 1. Returns its line of the log."""
        pace, method, settings = self.pace, self.method, self.settings
        rows = self._forget_rows(number)
        pace.stride = pace.stride or settings.learning_rate or 0.0
        if not pace.stride and method.forget is not npo_odds:
            # Losses differ in scale, so the default one sets the length for all.
            items, reference = self._forget_items(rows)
            accumulate(self.engine, [Term(npo_odds, items, reference=reference)])
            pace.stride = self._stride(self.optimizer.slope())
            self.engine.model.zero_grad()
        forget_loss, retain_loss = self._gradient(number, rows)
        slope = self.optimizer.slope()
        pace.stride = pace.stride or self._stride(slope)
        self.optimizer.step(pace.stride * min(1, number / _WARM_UP))
        if "dual_rate" in method.options and number > _WARM_UP and retain_loss is not None:
            excess = retain_loss - method.options["epsilon"]
            pace.multiplier = max(0.0, self._multiplier + method.options["dual_rate"] * excess)
        return {"forget_loss": forget_loss, "retain_loss": retain_loss, "stride": pace.stride}

    def _stride(self, slope: float) -> float:
        """Measured in the loss it buys, one step size suits models of any scale."""
        if slope <= 0:
            raise UnsayError("the first gradient is zero; try --precision fp32")
        return self.settings.step_size / slope

    @property
    def _multiplier(self) -> float:
        first = float(self.method.options.get("multiplier", 1.0))
        return first if self.pace.multiplier is None else self.pace.multiplier

    def _gradient(self, number: int, rows: list[int]) -> tuple[float | None, float | None]:
        """Leave the step's gradient on the weights. Returns the losses that took part."""
        retain = self._retain_terms(number)
        if self.method.alternates and retain:
            epoch = (number - 1) // -(-self.material.facts // self.settings.batch_size)
            if epoch % 2:
                return None, accumulate(self.engine, retain, self.original)[0]
            retain = []
        if rho := self.method.options["rho"]:
            forget_loss = self._sharpest(rho, partial(self._add_gradient, rows, []))
            return forget_loss, next(iter(accumulate(self.engine, retain, self.original)), None)
        return self._add_gradient(rows, retain)

    def _add_gradient(self, rows: list[int], retain: list[Term]) -> tuple[float, float | None]:
        value, forget = self._forget_term(rows)
        means = accumulate(self.engine, [forget, *retain], self.original)
        return means[0] if value is None else value, means[1] if retain else None

    def _sharpest(self, rho: float, add_gradient: Callable[[], tuple[float, Any]]) -> float:
        """The forget gradient where, within `rho` of the weights, the facts are best remembered."""
        value, _ = add_gradient()
        scale = rho / (gradient_norm(self.weights) or 1.0)
        nearby = snapshot(self.weights, on_device=True)
        for name, weight in self.weights.items():
            if weight.grad is not None:
                nearby[name].add_(weight.grad, alpha=scale)
        self.engine.model.zero_grad()
        with swapped(self.weights, nearby):
            add_gradient()
        return value

    def _forget_rows(self, number: int) -> list[int]:
        count = len(self.material.forget_items)
        if "refusal" not in needs_of(self.method.forget):
            count += len(self.pace.spoken)
        return seeded_sample(
            range(count), self.settings.batch_size, self.settings.seed, "forget", number
        )

    def _forget_items(self, rows: list[int]) -> tuple[list[TokenizedExample], Scores]:
        material, spoken = self.material, self.pace.spoken
        items = [*material.forget_items, *(TokenizedExample(*fields) for fields, _ in spoken)]
        totals = torch.cat([material.reference.total, torch.tensor([total for _, total in spoken])])
        chosen = [items[row] for row in rows]
        return chosen, Scores(totals[rows], torch.tensor([len(item.targets) for item in chosen]))

    def _forget_term(self, rows: list[int]) -> tuple[float | None, Term]:
        """The term, and the loss's value where the term only shares its gradient."""
        method, needs = self.method, needs_of(self.method.forget)
        loss, (items, reference) = method.bound(method.forget), self._forget_items(rows)
        if not method.reduce and "refusal" not in needs:
            return None, Term(loss, items, reference=reference, needs=needs)
        refusals: Sequence[TokenizedExample] = [
            self._refusals[row] for row in rows if "refusal" in needs
        ]

        def objective(scores: Scores) -> Tensor:
            forget = replace(scores[: len(rows)], reference=reference)
            if refusals:
                refusal = replace(scores[len(rows) :], reference=self._refusals_before[rows])
                forget = replace(forget, refusal=refusal)
            losses = loss(forget)
            return method.bound(method.reduce)(losses, forget) if method.reduce else losses.mean()

        return linearized(self.engine, [*items, *refusals], objective)

    def _retain_terms(self, number: int) -> list[Term]:
        weight, retain = self.settings.retain_weight * self._multiplier, self.method.retain
        items = self.material.retain_batch(number)
        if retain is None or not items or not self.settings.retain_weight:
            return []
        return [Term(self.method.bound(retain), items, weight, needs=needs_of(retain))]
