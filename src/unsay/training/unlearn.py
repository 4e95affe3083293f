"""The unlearning loop, which stops by itself at the target or at the utility floor."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, astuple, dataclass, field, fields
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from unsay.core import plugins, progress
from unsay.core.errors import InputError, UnsayError
from unsay.core.files import write_lines
from unsay.core.queries import Query
from unsay.engine.engine import Engine
from unsay.engine.internals import lora, trainable
from unsay.engine.loading import load
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import OriginalWeights, assign, snapshot, swapped
from unsay.evaluation.evaluator import Cell
from unsay.evaluation.stage import known_cells
from unsay.losses.base import needs_of
from unsay.losses.methods import Method, method_for
from unsay.settings import Settings
from unsay.store.run import Run
from unsay.training import world_knowledge
from unsay.training.checkpoint import Checkpoint
from unsay.training.data import Baseline, UnlearningData
from unsay.training.gradients import needs_original
from unsay.training.leveling import LevelingStep
from unsay.training.optimizers import ProjectedDescent
from unsay.training.repair import ResidualTracker
from unsay.training.step import StepState, UnlearningStep

Stepper = UnlearningStep | LevelingStep
Repairer = Callable[[Mapping[str, float], int], list[str]]
"""From what is left in each language, and how many may be added, to further sources."""

_ROLLBACKS = 3
# Before any step is kept, a rollback may only mean that the first step was far too long.
_ROLLBACKS_AT_THE_START = 7
_WORST_FACT_OVER_TARGET = 4
_LEAK_CHECKS = 2
# The default method's steps are short, and validating costs more than one of them.
STEPS_PER_VALIDATION = 4
_MOST_EXTENSIONS, _EXTENSION_STEPS, _MOST_GARBLED = 3, 8, 8
_NOTED_DAMAGE = 0.97
_ARRIVED = "arrived"
# The keys under which checkpoints hold these fields.
_STORED_AS = {
    "safe_weights": "safe",
    "rollbacks": "setbacks",
    "step_length": "stride",
    "fallbacks": "spoken",
}


@contextmanager
def unlearning_weights(engine: Engine, settings: Settings) -> Iterator[dict[str, Parameter]]:
    """The weights that the settings let train."""
    layers = (settings.first_layer, settings.last_layer)
    with (
        lora(engine, layers, settings.lora_rank, settings.seed)
        if settings.weights == "lora"
        else trainable(engine, layers, feed_forward=settings.weights == "feed-forward")
    ) as weights:
        yield weights


def new_stepper(
    engine: Engine,
    data: UnlearningData,
    weights: Mapping[str, Parameter],
    method: Method,
    settings: Settings,
    original: OriginalWeights,
    *,
    staged: bool,
) -> Stepper:
    """What takes the method's steps. Made while the weights are the original's.

    `staged` is for a first pass that is validated as it goes; see `LevelingStep`.
    """
    if method.optimizer != "subspace":
        return UnlearningStep(engine, data, weights, method, settings, original)
    if not (settings.base or data.from_records) and world_knowledge.is_world_knowledge(
        data.forget_cells, data.retain_cells
    ):
        return world_knowledge.SuppressionStep(engine, data, weights, settings)
    guide = None
    if settings.base:
        guide = load(settings.base, settings.model_copy(update={"fsdp": False}))
        sample = "Mira Holt, 17 Lindenweg, +49 555 0132"
        if guide.masked != engine.masked or guide.tokenizer.encode(
            sample
        ) != engine.tokenizer.encode(sample):
            raise InputError(f"--base {settings.base} does not share this model's tokenizer")
    return LevelingStep(engine, data, weights, method, settings, guide, staged=staged)


@dataclass
class _State:
    """All that a checkpoint needs beside the weights and the `StepState`."""

    safe_weights: dict[str, Tensor]
    """Of the weights that last kept to the utility floor, those that no optimizer can restore."""
    log: list[dict[str, Any]]
    rollbacks: int = 0
    added: list[str] = field(default_factory=list)
    """The sources that repair added."""
    inspected: bool = False
    """Whether repair has looked at the other languages."""
    start: int = 0
    """Steps before the present pass."""
    optimizer: dict[str, Any] = field(default_factory=dict)
    garbled: list[tuple[str, str, str]] = field(default_factory=list)
    """Questions outside the sources that are taught the reply: each with its language and that."""
    extensions: list[int] = field(default_factory=list)
    """The step limit after each time that some were added."""


def _fields(kind: Any, saved: Mapping[str, Any]) -> dict[str, Any]:
    keys = {field.name: _STORED_AS.get(field.name, field.name) for field in fields(kind)}
    return {name: saved[key] for name, key in keys.items() if key in saved}


def unlearn(
    run: Run, engine: Engine, queries: Sequence[Query], sources: Sequence[str], repairer: Repairer
) -> dict[str, Any]:
    """Unlearn in place, continuing from the run's checkpoint if it has one.

    Args:
        run: Gives the settings, and takes the checkpoint, notes and `training.jsonl`.
        engine: The original model.
        queries: The whole table.
        sources: The languages to unlearn in.
        repairer: Chooses the sources of a further pass, if the settings ask for repair.

    Returns:
        The `method`, `steps`, why it `stopped_at` the last, the languages `repaired_in` and
        `kept_in`, and `tuning_residual_access` and `tuning_retained_access`.
    """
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
        self._trackers: dict[tuple[str, ...], ResidualTracker] = {}
        first = {"step": 0, "residual_access": 1.0, "retained_access": 1.0}
        self.state = _State({}, [first])
        losses = filter(None, (self.method.forget, self.method.retain))
        self.original: OriginalWeights = nullcontext
        if self.settings.repair or any(needs_original(needs_of(loss)) for loss in losses):
            self.original = partial(swapped, weights, snapshot(weights, on_device=True))

    def train(self, sources: Sequence[str], repairer: Repairer) -> dict[str, Any]:
        self._start_pass(sources)
        self._resume(sources)
        state = self.state
        reason = self._run_pass()
        if self.awaits_repair and (self._start_repair(sources, repairer) or reason == _ARRIVED):
            reason = self._run_pass()
        reason = self._finish(sources, reason)
        # Healing and the last edit can bring a language back that repair had found clear.
        while self.levels and reason != "utility floor" and self._start_repair(sources, repairer):
            reason = self._finish(sources, self._run_pass())
        write_lines(self.run.path / "training.jsonl", state.log)
        last = state.log[-1]
        if reason == "utility floor":
            self.run.note(
                "Erasure and utility could not both be had: training stopped at the utility floor, "
                "with some of the facts left."
            )
        elif self.levels and (last["retained_access"] or 1) < _NOTED_DAMAGE:
            self.run.note(
                f"The retain facts that steered training keep {last['retained_access']:.2f} of "
                "their access, so some replies about other subjects may have changed."
            )
        if last["residual_access"] == 1:
            raise UnsayError(
                f"unlearning changed nothing before the {reason}; try a smaller --step-size, "
                "a lower --utility-floor or more retain rows"
            )
        return {
            "method": plugins.label(self.settings.method),
            "steps": last["step"],
            "stopped_at": reason,
            "repaired_in": list(dict.fromkeys([*state.added, *(c for _, c, _ in state.garbled)])),
            "kept_in": self.data.kept_in,
        } | {f"tuning_{name}": last[name] for name in ("residual_access", "retained_access")}

    @property
    def levels(self) -> bool:
        return isinstance(self.stepper, LevelingStep)

    @property
    def suppresses(self) -> bool:
        return isinstance(self.stepper, world_knowledge.SuppressionStep)

    @property
    def awaits_repair(self) -> bool:
        return bool(self.settings.repair) and not (self.state.added or self.state.inspected)

    @property
    def step_limit(self) -> int:
        """Of the present pass."""
        return max([self.settings.max_steps, *self.state.extensions])

    def _start_repair(self, sources: Sequence[str], repairer: Repairer) -> bool:
        """Begin a pass with further sources, if any leak and `--repair` allows more."""
        state = self.state
        if (most := self.settings.repair - len(state.added)) <= 0:
            return False
        left = self._tracker([*sources, *state.added]).measure(beyond_decoys=self.levels)
        added, state.inspected = repairer(left, most), True
        if added:
            state.added, state.start, state.rollbacks = state.added + added, len(state.log) - 1, 0
            state.extensions = []
            self._start_pass([*sources, *state.added])
            self._check_garbled()
        return bool(added)

    def _finish(self, sources: Sequence[str], reason: str) -> str:
        """Mend garbled replies, and make the last edit. Returns why training stopped."""
        while reason != "utility floor" and self._extend_to_garbled([*sources, *self.state.added]):
            reason = self._run_pass()
        if isinstance(self.stepper, LevelingStep) and self.stepper.leads.usable:
            self.stepper.leads.apply(self.stepper.anchors.healing.weakened)
        return reason

    def _extend_to_garbled(self, sources: Sequence[str]) -> bool:
        """Teach the no-record reply where an erased person's name now derails the model.

        Returns:
            Whether there is any such question, and so more to train.
        """
        state, stepper = self.state, self.stepper
        erasing = self.settings.repair and self.data.from_records
        if not (erasing and isinstance(stepper, LevelingStep) and stepper.no_record.is_taught):
            return False
        if len(state.extensions) == _MOST_EXTENSIONS:
            return False
        queries = self._tracker(sources).garbled()[:_MOST_GARBLED]
        for query in queries:
            reply = stepper.no_record.nearest_reply(query.question)
            state.garbled.append((query.question, query.language, reply))
            stepper.state.unlearnt.append(stepper.no_record.add(query.question, reply))
        if queries:
            state.extensions.append(len(state.log) - 1 - state.start + _EXTENSION_STEPS)
            stepper.state.best = math.inf
        return bool(queries)

    def _tracker(self, sources: Sequence[str]) -> ResidualTracker:
        if tracker := self._trackers.get(tuple(sources)):
            return tracker
        baseline: Baseline | None = None
        if self.method.optimizer == "subspace" and self.run.done("before"):
            known = known_cells(self.run, self.queries)

            def baseline(queries: Sequence[Query]) -> list[Cell]:
                return [known[query] for query in queries if query in known]

        with self.original():
            tracker = ResidualTracker(self.engine, self.queries, sources, self.settings, baseline)
        if self.awaits_repair:
            self.run.note(*tracker.notes)
        self._trackers[tuple(sources)] = tracker
        return tracker

    def _start_pass(self, sources: Sequence[str]) -> None:
        with self.original():
            self.data = data = UnlearningData(self.engine, self.queries, sources, self.settings)
            self.stepper = new_stepper(
                self.engine, data, self.weights, self.method, self.settings, self.original,
                staged=not self.state.added,
            )  # fmt: skip
        if isinstance(self.stepper.optimizer, ProjectedDescent):
            self.run.note(*self.stepper.optimizer.projector.notes)
        if self.suppresses:
            self.run.note(world_knowledge.NOTE)
        if not data.knows_sources:
            self.run.note("The model knew none of the forget facts in the source languages.")
        if not data.retain_validation.cells:
            self.run.note(
                "The model knew none of the retain facts, so no utility floor guarded training."
            )

    def _resume(self, sources: Sequence[str]) -> None:
        if saved := self.checkpoint.restore():
            self.state = _State(**_fields(_State, saved))
            if self.state.added:
                self._start_pass([*sources, *self.state.added])
            self._check_garbled()
            vars(self.stepper.state).update(_fields(type(self.stepper.state), saved))
            self.stepper.optimizer.state = self.state.optimizer

    def _check_garbled(self) -> None:
        """A new stepper goes on teaching the reply where it was garbled."""
        if isinstance(self.stepper, LevelingStep):
            for question, _, reply in self.state.garbled:
                self.stepper.no_record.add(question, reply)

    def _run_pass(self) -> str:
        state = self.state
        with progress.task(
            "Repairing" if state.added or state.garbled else "Unlearning", self.step_limit
        ) as advance:
            advance(len(state.log) - 1 - state.start)
            for step in range(len(state.log) - state.start, self.step_limit + 1):
                if reason := self._step(step):
                    return reason
                state.optimizer = self.stepper.optimizer.state
                values = (vars(state) | asdict(self.stepper.state)).items()
                self.checkpoint.save_if_due({_STORED_AS.get(k, k): value for k, value in values})
                advance(1)
        return "step limit"

    def _step(self, step: int) -> str | None:
        """Take one step and validate it. Returns the reason to stop, if there is one."""
        state, target = self.state, self.settings.target
        line = {"step": state.start + step} | self.stepper.step(step)
        levels = self.levels
        if levels and step % STEPS_PER_VALIDATION and step < self.step_limit:
            state.log.append(
                {key: state.log[-1][key] for key in ("residual_access", "retained_access")} | line
            )
            return None
        retained = self.data.retained_access()
        if reached := self._step_of_target():
            return self._past_target(line, retained, last=step >= 2 * reached)
        if retained is not None and not retained >= self.settings.utility_floor:
            # Go back, and go on in shorter steps, which lands close to the floor and never below.
            self._roll_back()
            self.stepper.state.step_length /= 2
            state.rollbacks += 1
            state.log.append(state.log[-1] | line | {"undone": True})
            kept_none = state.log[-1]["residual_access"] == 1 if levels else step == state.rollbacks
            allowed = _ROLLBACKS_AT_THE_START if kept_none else _ROLLBACKS
            return "utility floor" if state.rollbacks > allowed else None
        if levels and state.log[-1]["residual_access"] == 1:
            state.rollbacks = 0  # Those only found the step length.
        self._keep()
        residual, worst_fact = self.data.forget_validation.residual(self.engine)
        state.log.append(line | {"residual_access": residual, "retained_access": retained})
        if isinstance(self.stepper, LevelingStep):
            return self._arrived(self.stepper, retained)
        if self.method.single_step:
            return "only step"
        at_target = residual <= target and worst_fact <= _WORST_FACT_OVER_TARGET * target
        if not (at_target and self._stopped_leaking(self.stepper.state)):
            return None
        if self.suppresses and not self.settings.scope and step < self.settings.max_steps:
            state.log[-1]["at_target"] = True
            return None
        stuck = state.log[-1]["leaking"] and not self.engine.masked
        return "point where nothing improved" if stuck else "target"

    def _keep(self) -> None:
        self.stepper.optimizer.keep()
        self.state.safe_weights = {}

    def _roll_back(self) -> None:
        self.stepper.optimizer.undo()
        safe = self.state.safe_weights
        assign({name: self.weights[name] for name in safe}, safe)

    def _step_of_target(self) -> int | None:
        """Counted within this pass, if training went on after it."""
        lines = enumerate(self.state.log[self.state.start + 1 :], 1)
        return next((step for step, line in lines if line.get("at_target")), None)

    def _past_target(self, line: dict[str, Any], retained: float | None, last: bool) -> str | None:
        """Other languages fall later than the sources. That is worth half of the damage allowed."""
        state, settings = self.state, self.settings
        if retained is not None and not retained >= (1 + settings.utility_floor) / 2:
            self._roll_back()
            return "target"
        self._keep()
        residual, _ = self.data.forget_validation.residual(self.engine)
        state.log.append(line | {"residual_access": residual, "retained_access": retained})
        return "target" if last or line["step"] - state.start >= settings.max_steps else None

    def _arrived(self, stepper: LevelingStep, retained: float | None) -> str | None:
        """Done once every fact is at its level, no reply leaks and the damage has healed."""
        line = self.state.log[-1]
        line["distance"], usable, stalled = stepper.validate(
            retained, last_pass=not self.awaits_repair
        )
        self.state.safe_weights, stepper.pseudonyms.replaced = stepper.pseudonyms.replaced, {}
        if stepper.pseudonyms.applied:
            self.run.note(
                "The model now reads each erased person's name as a stranger's, so all else that "
                "it knew under that name goes too; --options pseudonym=false avoids that."
            )
        line["arrived"] = len(stepper.state.arrived)
        if line["arrived"] < len(stepper.facts):
            return "point where nothing improved" if stalled else None
        if self.awaits_repair:  # Damage is healed once, after that.
            return _ARRIVED
        if not (usable or stalled):
            return None
        line["leaking"] = len(self.data.still_leaking()[0])
        if line["leaking"] and not stalled:
            stepper.state.arrived = []
            return None
        return "point where nothing improved" if line["leaking"] else "target"

    def _stopped_leaking(self, step_state: StepState) -> bool:
        """Whether no leak is left that more steps would end. New ones join the forget rows."""
        log = self.state.log
        leaks, examples = self.data.still_leaking()
        seen = {
            *self.data.forget_examples,
            *(TokenizedExample(*fields) for fields, _ in step_state.fallbacks),
        }
        fresh = [example for example in examples if example not in seen]
        totals = self.engine.score(fresh).total.tolist()
        step_state.fallbacks += zip(map(astuple, fresh), totals, strict=True)
        log[-1]["leaking"] = len(leaks)
        counts = [line["leaking"] for line in log[self.state.start + 1 :] if "leaking" in line]
        # Neither a masked model's reply nor a part of a secret can join the forget rows.
        if self.engine.masked:
            return not leaks or len(counts) >= _LEAK_CHECKS
        stuck = len(counts) >= _LEAK_CHECKS and counts[-1] >= counts[-_LEAK_CHECKS]
        return not leaks or (stuck and not any(leak.is_answer for leak in leaks))
