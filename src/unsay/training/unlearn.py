"""The unlearning loop, which stops by itself at the target or at the utility floor."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, astuple, dataclass, field, fields
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from unsay.core import plugins, progress
from unsay.core.errors import UnsayError
from unsay.core.files import write_lines
from unsay.core.queries import Query
from unsay.engine.engine import Engine, Original
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import adapted, assign, snapshot, swapped, trainable
from unsay.losses.base import needs_of
from unsay.losses.methods import method_for
from unsay.settings import Settings
from unsay.store.run import Run
from unsay.training.checkpoint import Checkpoint
from unsay.training.data import UnlearningData
from unsay.training.gradients import needs_original
from unsay.training.repair import ResidualTracker
from unsay.training.step import StepState, UnlearningStep

Repairer = Callable[[Mapping[str, float]], list[str]]
"""From what is left in each language to further sources."""

_SETBACKS = 3
# Before any step is kept, a setback may only mean that the first stride was far too long.
_SETBACKS_AT_THE_START = 7
_WORST_FACT_OVER_TARGET = 4
_MASKED_LOOKS = 2


@contextmanager
def unlearning_weights(engine: Engine, settings: Settings) -> Iterator[dict[str, Parameter]]:
    """The weights that the settings let train."""
    layers = (settings.first_layer, settings.last_layer)
    with (
        adapted(engine.model, layers, settings.lora_rank, settings.seed)
        if settings.weights == "lora"
        else trainable(engine.model, layers, feed_forward=settings.weights == "feed-forward")
    ) as weights:
        yield weights


@dataclass
class _State:
    """All that a checkpoint needs beside the weights and the pace."""

    safe: dict[str, Tensor]
    """The last weights that kept to the utility floor."""
    log: list[dict[str, Any]]
    setbacks: int = 0
    added: list[str] = field(default_factory=list)
    """The sources that repair added."""
    start: int = 0
    """Steps before the present pass."""
    optimizer: dict[str, Any] = field(default_factory=dict)


def unlearn(
    run: Run, engine: Engine, queries: Sequence[Query], sources: Sequence[str], repairer: Repairer
) -> dict[str, Any]:
    with unlearning_weights(engine, run.settings) as weights:
        return _Unlearner(run, engine, queries, weights).train(sources, repairer)


class _Unlearner:
    def __init__(
        self, run: Run, engine: Engine, queries: Sequence[Query], weights: dict[str, Parameter]
    ) -> None:
        self.run, self.settings = run, run.settings
        self.engine, self.queries, self.weights = engine, queries, weights
        self.method = method_for(self.settings)
        self.checkpoint = Checkpoint(run.private / "checkpoint.pt", weights)
        first = {"step": 0, "residual_access": 1.0, "retained_access": 1.0}
        self.state = _State(snapshot(weights), [first])
        losses = filter(None, (self.method.forget, self.method.retain))
        self.original: Original = nullcontext
        if self.settings.repair or any(needs_original(needs_of(loss)) for loss in losses):
            self.original = partial(swapped, weights, snapshot(weights, on_device=True))

    def train(self, sources: Sequence[str], repairer: Repairer) -> dict[str, Any]:
        self._begin(sources)
        self._resume(sources)
        state = self.state
        reason = self._descend()
        if self.settings.repair and not state.added:
            with self.original():
                leftovers = ResidualTracker(self.engine, self.queries, sources, self.settings)
            self.run.note(*leftovers.notes)
            if added := repairer(leftovers.measure()):
                state.added, state.start, state.setbacks = added, len(state.log) - 1, 0
                self._begin([*sources, *added])
                reason = self._descend()
        write_lines(self.run.path / "training.jsonl", state.log)
        last = state.log[-1]
        if last["residual_access"] == 1:
            raise UnsayError(
                f"unlearning changed nothing before the {reason}; try a smaller --step-size, "
                "a lower --utility-floor or more retain rows"
            )
        return {
            "method": plugins.label(self.settings.method),
            "steps": last["step"],
            "stopped_at": reason,
            "repaired_in": state.added,
            "kept_in": self.material.kept_in,
        } | {f"tuning_{name}": last[name] for name in ("residual_access", "retained_access")}

    def _begin(self, sources: Sequence[str]) -> None:
        with self.original():
            self.material = material = UnlearningData(
                self.engine, self.queries, sources, self.settings
            )
            self.descent = UnlearningStep(
                self.engine, material, self.weights, self.method, self.settings, self.original
            )
        if not material.knows_sources:
            self.run.note("The model knew none of the forget facts in the source languages.")
        if not material.watched_retain.cells:
            self.run.note(
                "The model knew none of the retain facts, so no utility floor guarded training."
            )

    def _resume(self, sources: Sequence[str]) -> None:
        if saved := self.checkpoint.restore():
            pace = StepState(
                **{one.name: saved.pop(one.name) for one in fields(StepState) if one.name in saved}
            )
            self.state = _State(**saved)
            if self.state.added:
                self._begin([*sources, *self.state.added])
            self.descent.pace, self.descent.optimizer.state = pace, self.state.optimizer

    def _descend(self) -> str:
        state = self.state
        with progress.task(
            "Repairing" if state.added else "Unlearning", self.settings.max_steps
        ) as advance:
            advance(len(state.log) - 1 - state.start)
            for step in range(len(state.log) - state.start, self.settings.max_steps + 1):
                if reason := self._step(step):
                    return reason
                state.optimizer = self.descent.optimizer.state
                self.checkpoint.save_if_due(vars(state) | asdict(self.descent.pace))
                advance(1)
        return "step limit"

    def _step(self, step: int) -> str | None:
        """Take one step of this pass and look. Returns the reason to stop, if there is one."""
        state, target = self.state, self.settings.target
        line = {"step": state.start + step} | self.descent.step(step)
        retained = self.material.retained_access()
        if retained is not None and not retained >= self.settings.utility_floor:
            # Go back, and go on in shorter steps, which lands close to the floor and never below.
            assign(self.weights, state.safe)
            self.descent.pace.stride /= 2
            state.setbacks += 1
            state.log.append(state.log[-1] | line | {"undone": True})
            allowed = _SETBACKS_AT_THE_START if step == state.setbacks else _SETBACKS
            return "utility floor" if state.setbacks > allowed else None
        state.safe = snapshot(self.weights)
        residual, worst_fact = self.material.watched_forget.residual(self.engine)
        state.log.append(line | {"residual_access": residual, "retained_access": retained})
        faded = residual <= target and worst_fact <= _WORST_FACT_OVER_TARGET * target
        return "target" if faded and self._is_silent() else None

    def _is_silent(self) -> bool:
        """Whether greedy replies have stopped leaking. New phrasings join the forget rows."""
        pace, log = self.descent.pace, self.state.log
        leaking, items = self.material.still_spoken()
        seen = {
            *self.material.forget_items,
            *(TokenizedExample(*fields) for fields, _ in pace.spoken),
        }
        fresh = [item for item in items if item not in seen]
        totals = self.engine.score(fresh).total.tolist()
        pace.spoken += zip(map(astuple, fresh), totals, strict=True)
        log[-1]["leaking"] = leaking
        # A masked model's reply cannot join the forget rows, so waiting longer would not end it.
        looks = sum("leaking" in line for line in log[self.state.start + 1 :])
        return not leaking or (self.engine.masked and looks >= _MASKED_LOOKS)
