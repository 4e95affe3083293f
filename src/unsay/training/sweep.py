"""Trying a configuration on a loaded model and putting the weights back, as studies do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from unsay.core.queries import Query
from unsay.engine import shards
from unsay.engine.engine import Engine
from unsay.engine.weights import assign, snapshot, swapped
from unsay.losses.methods import method_for
from unsay.settings import Settings, depends_on
from unsay.settings.training import FORMER_METHOD
from unsay.training.data import Baseline, UnlearningData
from unsay.training.unlearn import Stepper, new_stepper, unlearning_weights

_SECANT_STEPS = 5
_SINGLE_SOURCE_STEPS = 3


@dataclass
class TargetLevel:
    """A level that a falling measure should reach, and how closely to meet it."""

    measure: Callable[[], float]
    level: float
    tolerance: float
    furthest: float = 1.0
    """How many times its length an update may be stretched to get there."""

    def is_met(self, value: float) -> bool:
        return abs(value - self.level) <= self.tolerance


class Trial:
    """Unlearning with no stopping rule of its own."""

    def __init__(self, stepper: Stepper, start: Mapping[str, Tensor]) -> None:
        self.stepper, self.data, self.steps = stepper, stepper.data, 0
        self.start = start
        """The original's weights."""

    @property
    def max_steps(self) -> int:
        return 1 if self.stepper.method.single_step else self.stepper.settings.max_steps

    def advance(self, steps: int = 1) -> None:
        for _ in range(1 - self.steps if self.stepper.method.single_step else steps):
            self.steps += 1
            self.stepper.step(self.steps)

    def snapshot(self) -> dict[str, Tensor]:
        return snapshot(self.stepper.weights, on_device=True)

    def restore(self, weights: Mapping[str, Tensor]) -> None:
        assign(self.stepper.weights, weights)

    @contextmanager
    def interpolate_to(
        self, target: TargetLevel, earlier: Mapping[str, Tensor], was: float, now: float
    ) -> Iterator[float]:
        """The weights on the line from `earlier` through the present ones where the level is met.

        `was` and `now` are the measure at those two. Yields the measure reached.
        """
        weights, present = self.stepper.weights, self.snapshot()

        @torch.no_grad()
        def measure_at(scale: float) -> tuple[float, float]:
            for name, weight in weights.items():
                torch.lerp(earlier[name], present[name], scale, out=shards.local(weight))
            return scale, target.measure()

        above, last = (0.0, was), (1.0, now)
        try:
            while last[1] > target.level + target.tolerance and last[0] < target.furthest:
                above, last = last, measure_at(2 * last[0])
            below = last
            for _ in range(_SECANT_STEPS):
                if target.is_met(last[1]) or not above[1] > target.level > below[1]:
                    break
                # Kept off the ends, where a secant on a bent curve would creep.
                share = min(0.85, max(0.15, (above[1] - target.level) / (above[1] - below[1])))
                last = measure_at(above[0] + share * (below[0] - above[0]))
                above, below = (last, below) if last[1] > target.level else (above, last)
            yield last[1]
        finally:
            assign(weights, present)


@contextmanager
def restoring_weights(
    engine: Engine,
    queries: Sequence[Query],
    settings: Settings,
    baseline: Baseline | None = None,
) -> Iterator[Callable[[Sequence[str]], Trial]]:
    """Yields a function that starts a trial in some sources, from the weights as they then are.

    On leaving, the weights are the original's again. The arguments are as for `UnlearningData`.
    """
    method = method_for(settings)
    with unlearning_weights(engine, settings) as weights:
        start = snapshot(weights, on_device=True)
        original = partial(swapped, weights, start)

        def begin(sources: Sequence[str]) -> Trial:
            with original():
                data = UnlearningData(engine, queries, sources, settings, baseline)
                stepper = new_stepper(
                    engine, data, weights, method, settings, original, staged=False
                )
                return Trial(stepper, start)

        try:
            yield begin
        finally:
            assign(weights, start)


def single_source_transfer(
    engine: Engine, rows: Mapping[str, Sequence[Query]], source: str, settings: Settings
) -> float:
    """The fall in access in other languages when half the benign facts are unlearned in one."""
    forgotten = {query.id for query in rows.get(source, ())[::2]}
    if not forgotten:
        return 0.0
    queries = [
        replace(query, role="forget" if query.id in forgotten else "retain", split="train")
        for language_rows in rows.values()
        for query in language_rows
    ]
    others = [q.completion for q in queries if q.role == "forget" and q.language != source]
    examples = list(filter(None, engine.encoder.examples(others)))
    before = engine.score(examples).access.sum()
    config = Settings.checked(
        settings.model_dump(include=set(depends_on("select")) - {"scope"})
        | {"method": FORMER_METHOD}
    )
    with restoring_weights(engine, queries, config) as begin:
        begin([source]).advance(_SINGLE_SOURCE_STEPS)
        return float(before - engine.score(examples).access.sum())
