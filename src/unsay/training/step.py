"""One step of any method: its rows, its gradient, its length."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from unsay.core.errors import InputError, UnsayError
from unsay.core.scores import Scores
from unsay.engine import shards
from unsay.engine.engine import Engine
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import OriginalWeights, snapshot, swapped
from unsay.losses.base import needs_of
from unsay.losses.forget import ascent, npo_odds
from unsay.losses.methods import Method
from unsay.settings import Settings
from unsay.training.data import UnlearningData, seeded_sample
from unsay.training.gradients import Term, accumulate, linearized
from unsay.training.optimizers import (
    AdamW,
    CollapsedDescent,
    Optimizer,
    ProjectedDescent,
    gradient_norm,
)
from unsay.training.projection import GradientProjector

_WARM_UP = 2


@dataclass
class StepState:
    """What unlearning carries from one step to the next."""

    step_length: float = 0.0
    multiplier: float | None = None
    """A primal-dual method's present weight on the retain loss."""
    fallbacks: list[tuple[Any, float]] = field(default_factory=list)
    """Replies that leak in other words, each with its score when first seen."""


class UnlearningStep:
    """Takes a method's steps. Made while the weights are the original's.

    Args:
        engine: The model.
        data: What to forget and what to retain.
        weights: Those that train.
        method: The losses and the optimizer.
        settings: The seed, batch size, step size and retain weight are read.
        original: For losses that run the original model.
    """

    def __init__(
        self,
        engine: Engine,
        data: UnlearningData,
        weights: Mapping[str, Parameter],
        method: Method,
        settings: Settings,
        original: OriginalWeights | None,
    ) -> None:
        self.engine, self.data, self.weights = engine, data, weights
        self.method, self.settings, self.original = method, settings, original
        self.state = StepState()
        self.optimizer = self._new_optimizer()
        if "refusal" in needs_of(method.forget):
            self._refusals = (
                data.alternatives(math.ceil(method.options["alternatives"]))
                if method.prefers_decoys
                else data.refusals()
            )
            self._refusals_before = engine.score(self._refusals)

    def _new_optimizer(self) -> Optimizer:
        engine, data, weights = self.engine, self.data, self.weights
        if self.method.optimizer == "shielded":
            return ProjectedDescent(GradientProjector(engine, weights, data.projection_examples))
        if not self.method.single_step:
            return AdamW(weights)
        if not data.retain_examples:
            raise InputError(f"{self.settings.method} needs retain rows that this model can score")
        accumulate(engine, [_over_tokens(Term(ascent, data.retain_examples))])
        optimizer = CollapsedDescent(weights, math.ceil(self.method.options["components"]))
        engine.zero_grad()
        return optimizer

    def step(self, number: int) -> dict[str, Any]:
        """Take step `number`, counted from 1. Returns its line of the log."""
        state, method = self.state, self.method
        self.optimizer.keep()  # The gradient needs that memory.
        rows = self._forget_rows(number)
        state.step_length = state.step_length or self._given_length
        if not state.step_length and method.forget is not npo_odds:
            # Losses differ in scale, so the default one sets the length for all.
            examples, reference = self._forget_examples(rows)
            accumulate(self.engine, [Term(npo_odds, examples, reference=reference)])
            state.step_length = self._step_length(self.optimizer.slope())
            self.engine.zero_grad()
        forget_loss, retain_loss = self._gradient(number, rows)
        slope = self.optimizer.slope()
        state.step_length = state.step_length or self._step_length(slope)
        warm_up = 1 if method.single_step else min(1, number / _WARM_UP)
        self.optimizer.step(state.step_length * warm_up)
        if "dual_rate" in method.options and number > _WARM_UP and retain_loss is not None:
            excess = retain_loss - method.options["epsilon"]
            state.multiplier = max(0.0, self._multiplier + method.options["dual_rate"] * excess)
        return {"forget_loss": forget_loss, "retain_loss": retain_loss, "stride": state.step_length}

    @property
    def _given_length(self) -> float:
        """0 where the first gradient decides."""
        if not self.method.single_step:
            return self.settings.learning_rate or 0.0
        # The step size scales the strength, so that a study tunes this method as it does the rest.
        scale = self.settings.step_size / Settings().step_size
        return float(self.method.options["strength"] * scale)

    def _step_length(self, slope: float) -> float:
        """Measured in the loss it buys, one step size suits models of any scale."""
        if slope <= 0:
            raise UnsayError("the first gradient is zero; try --precision fp32")
        return self.settings.step_size / slope

    @property
    def _multiplier(self) -> float:
        first = float(self.method.options.get("multiplier", 1.0))
        return first if self.state.multiplier is None else self.state.multiplier

    def _gradient(self, number: int, rows: list[int]) -> tuple[float | None, float | None]:
        """Leave the step's gradient on the weights. Returns the losses that took part."""
        retain = self._retain_terms(number)
        if self.method.alternates and retain:
            epoch = (number - 1) // -(-self.data.facts // self.settings.batch_size)
            if epoch % 2:
                return None, accumulate(self.engine, retain, self.original)[0]
            retain = []
        if rho := self.method.options["rho"]:
            forget_loss = self._sharpness_aware(rho, partial(self._add_gradient, number, rows, []))
            return forget_loss, next(iter(accumulate(self.engine, retain, self.original)), None)
        return self._add_gradient(number, rows, retain)

    def _add_gradient(
        self, number: int, rows: list[int], retain: list[Term]
    ) -> tuple[float, float | None]:
        value, forget = self._forget_term(number, rows)
        means = accumulate(self.engine, [forget, *retain], self.original)
        return means[0] if value is None else value, means[1] if retain else None

    def _sharpness_aware(self, rho: float, add_gradient: Callable[[], tuple[float, Any]]) -> float:
        """The forget gradient where, within `rho` of the weights, the facts are best remembered.

        After Fan et al., arXiv 2502.05374.
        """
        value, _ = add_gradient()
        scale = rho / (gradient_norm(self.weights) or 1.0)
        nearby = snapshot(self.weights, on_device=True)
        for name, weight in self.weights.items():
            if weight.grad is not None:
                nearby[name].add_(shards.local(weight.grad), alpha=scale)
        self.engine.zero_grad()
        with swapped(self.weights, nearby):
            add_gradient()
        return value

    def _forget_rows(self, number: int) -> list[int]:
        count = len(self.data.forget_examples)
        if self.method.single_step:
            return list(range(count))
        if "refusal" not in needs_of(self.method.forget):
            count += len(self.state.fallbacks)
        return seeded_sample(
            range(count), self.settings.batch_size, self.settings.seed, "forget", number
        )

    def _forget_examples(self, rows: list[int]) -> tuple[list[TokenizedExample], Scores]:
        data, fallbacks = self.data, self.state.fallbacks
        examples = [*data.forget_examples, *(TokenizedExample(*fields) for fields, _ in fallbacks)]
        totals = torch.cat([data.reference.total, torch.tensor([total for _, total in fallbacks])])
        chosen = [examples[row] for row in rows]
        lengths = torch.tensor([len(example.targets) for example in chosen])
        return chosen, Scores(totals[rows], lengths)

    def _forget_term(self, number: int, rows: list[int]) -> tuple[float | None, Term]:
        """The term, and the loss's value where the term only shares its gradient."""
        method, needs = self.method, needs_of(self.method.forget)
        loss, (examples, reference) = method.bound(method.forget), self._forget_examples(rows)
        if not method.reduce and "refusal" not in needs:
            term = Term(loss, examples, reference=reference, needs=needs)
            return None, _over_tokens(term) if method.single_step else term
        # Where a row has several refusals, they take turns.
        shift = (number - 1) * len(self.data.forget_examples)
        paired = [(row + shift) % len(self._refusals) for row in rows if "refusal" in needs]
        refusals = [self._refusals[index] for index in paired]

        def objective(scores: Scores) -> Tensor:
            forget = replace(scores[: len(rows)], reference=reference)
            if refusals:
                refusal = replace(scores[len(rows) :], reference=self._refusals_before[paired])
                forget = replace(forget, refusal=refusal)
            losses = loss(forget)
            return method.bound(method.reduce)(losses, forget) if method.reduce else losses.mean()

        return linearized(self.engine, [*examples, *refusals], objective)

    def _retain_terms(self, number: int) -> list[Term]:
        weight, retain = self.settings.retain_weight * self._multiplier, self.method.retain
        examples = self.data.retain_batch(number)
        if retain is None or not examples or not self.settings.retain_weight:
            return []
        return [Term(self.method.bound(retain), examples, weight, needs=needs_of(retain))]


def _over_tokens(term: Term) -> Term:
    """The mean over all tokens, from a loss that is a mean over each example's."""
    lengths = torch.tensor([float(len(example.targets)) for example in term.examples])
    return replace(term, factors=lengths / lengths.mean())
