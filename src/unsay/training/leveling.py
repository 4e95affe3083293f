"""The default method's step, and its own judgement of which facts have arrived."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import Parameter

from unsay.core.scores import Scores
from unsay.core.seeds import stream
from unsay.engine import internals
from unsay.engine.engine import Engine
from unsay.evaluation.decoys import interleave
from unsay.losses.levels import FAIR_GUESS, TokenTargets, decoy_level, errors, lens_level
from unsay.losses.methods import Method
from unsay.settings import Settings
from unsay.training.anchors import Anchors
from unsay.training.data import UnlearningData
from unsay.training.leads import LeadEdit
from unsay.training.links import Links, corrected, corrections
from unsay.training.no_record import NoRecord
from unsay.training.openings import HELD_MARGIN, held_openings, listed_openings
from unsay.training.pseudonyms import Pseudonyms
from unsay.training.rows import Row
from unsay.training.subspace import SubspaceAdam
from unsay.training.targets import MAILBOX, ForgetTargets, is_personal
from unsay.training.word_secrets import WordSecrets

_WARM_UP = 2
# The record is first erased under the name's real states, or undoing that edit would bring it back.
_STEPS_BEFORE_PSEUDONYMS = 12
_BASIS_PROMPTS = 48
_FEWEST_PROMPTS = 6
# In nats. A look-alike's own scores scatter by about twice this.
_ARRIVED = 1.25
_ARRIVED_BEFORE_EDIT = 1.75
_SPREAD_SHARE = 0.6
_FAR = 4.0
_SLOWEST = 0.25
# The errors of real conversations scatter so widely that they overstate the way that is left.
_FASTEST_ONCE_ARRIVED = 0.35
_PATIENCE = 4
_NEARER = 0.9
_CORRECTIONS = 2
_LEAST_CONTINUED = -6.0
_RETAIN_WEIGHT = 2.0
_UNDAMAGED = 0.99
_STEPS_PER_DAMAGE_CHECK = 8
_LATE = 0.75
# A row that was damaged once is the likeliest to be again.
_HEALED_KEPT = 8


def scaled_errors(scores: Scores, targets: TokenTargets) -> Tensor:
    """An error counts for less where the decoys lie far apart, unless the token is a likely one."""
    assert scores.distribution is not None and scores.targets is not None
    spread = (_SPREAD_SHARE * scores.distribution.gather(1, targets.decoys).std(1)).clamp(min=1)
    likely = scores.distribution.gather(1, scores.targets[:, None])[:, 0] > FAIR_GUESS
    excess = errors(scores, targets)[0]
    return excess.where(likely & (excess > 0), excess / spread)


def broken_off(scores: Scores, targets: TokenTargets) -> float:
    """By how many nats a number has ceased to go on as one. Its digits' decoys then fall too."""
    assert scores.distribution is not None
    log_probs = scores.distribution.gather(1, targets.top_tokens)
    wanted = log_probs.where(targets.top_probabilities > 0, -math.inf).logsumexp(1)
    later = wanted[1:][(targets.divergence_weight * targets.relative)[1:] > 0]
    return max([0.0, *(_LEAST_CONTINUED - later).tolist()])


class Progress(NamedTuple):
    distance: float
    """The error of the fact that is furthest from its level."""
    usable: bool
    """Whether the retain facts are intact, and the reply about a person has been learnt."""
    stalled: bool


@dataclass
class LevelingState:
    step_length: float = 0.0
    distance: float = _FAR
    """The recent root mean square of the errors, by which steps shorten as the levels come near."""
    arrived: list[str] = field(default_factory=list)
    distances: dict[str, float] = field(default_factory=dict)
    """By fact, at the last validation."""
    stuck: list[str] = field(default_factory=list)
    """Facts that stopped coming nearer on their tuning prompts, and now train on those too."""
    offsets: dict[str, float] = field(default_factory=dict)
    """By part, what its link has added to its level."""
    corrected: list[str] = field(default_factory=list)
    """A fact for each time that its offsets were changed."""
    links_checked: bool = False
    """Since a fact last trained."""
    damaged: list[int] = field(default_factory=list)
    """Retain rows to restore. Tuning rows only warn until all facts arrive or few steps remain."""
    unlearnt: list[int] = field(default_factory=list)
    """The prompts that do not yet get the reply that there is no record."""
    all_arrived: bool = False
    """Whether they ever did, together."""
    best: float = math.inf
    stale: int = 0
    """Validations since the best one."""


class LevelingStep:
    """Made while the weights are the original's. The arguments are those of `UnlearningStep`.

    If `staged`, word secrets go first, then all facts, and then names become pseudonyms. A repair
    pass must not be: its first steps would hold facts at levels that they have already left.
    """

    def __init__(
        self,
        engine: Engine,
        data: UnlearningData,
        weights: Mapping[str, Parameter],
        method: Method,
        settings: Settings,
        guide: Engine | None = None,
        *,
        staged: bool,
    ) -> None:
        self.engine, self.data, self.weights, self.settings = engine, data, weights, settings
        self.method = method
        options, strings = method.options, not settings.scope
        replying = options["reply"] and strings and not engine.masked
        self.forget = ForgetTargets(
            data.evaluator,
            data.decoys,
            data.forget_cells,
            guide,
            data.retained_secrets,
            strings=strings,
            from_records=data.from_records,
            sharp=replying and data.from_records,
            is_new=data.is_new,
        )
        queries = [cell.query for cell in data.forget_cells] if replying else []
        personal = [query for query in queries if is_personal(query, data.from_records)]
        self.anchors = Anchors(data, data.decoys, self.forget, HELD_MARGIN * bool(personal))
        self.no_record = NoRecord(
            engine, data.decoys, personal, self.anchors.retained, self.forget.reword
        )
        self.openings = (
            listed_openings(data, personal, self.forget.reword)
            if self.no_record.includes_strangers
            else held_openings(data, personal, self.no_record.strangers, self.forget.reword)
        )
        self.validation = self.forget.validation(data.tuning_cells)
        self.facts = list(self.forget.prompts)
        self.word_secrets = WordSecrets(self.forget, settings.max_steps if staged else 0)
        due = self.word_secrets.steps + _STEPS_BEFORE_PSEUDONYMS
        self._pseudonyms_due = min(due, settings.max_steps)
        self.state = LevelingState(options["rate"] * settings.step_size / Settings().step_size)
        random = stream(settings.seed, "basis")
        facts = (self.facts * _BASIS_PROMPTS)[: max(_BASIS_PROMPTS, len(self.facts))]
        changed = [row for fact in facts for row in self.forget.draw(fact, random)]
        changed += self.no_record.draw(_BASIS_PROMPTS, random)
        held_rows = interleave(self.anchors.all_held, self.openings[:_BASIS_PROMPTS])
        held = [row.example for row in held_rows]
        self.leads = LeadEdit(data, weights if data.from_records else {}, held, self.forget.reword)
        self._tolerance = _ARRIVED_BEFORE_EDIT if self.leads.usable else _ARRIVED
        linked = {} if engine.masked or self.leads.usable else self.forget.prompts
        self.links = Links(data.evaluator, data.decoys, linked)
        renaming = staged and options["pseudonym"] and strings and not engine.masked
        strangers = self.no_record.strangers if renaming else []
        self.pseudonyms = Pseudonyms(data, weights, held, strangers, self.forget.reword)
        rank, examples = math.ceil(options["rank"]), [row.example for row in changed]
        self.optimizer = SubspaceAdam(engine, weights, examples, held, rank, options["ridge"])

    def step(self, number: int) -> dict[str, Any]:
        """Take step `number`, counted from 1. Returns its line of the log."""
        state, random = self.state, stream(self.settings.seed, "step", number)
        if number <= self.word_secrets.steps:
            forget, replies = self.word_secrets.forget_rows(random), list[Row]()
            size = _FEWEST_PROMPTS
            retain = self.word_secrets.held_rows(random) + self.anchors.draw(size, [], random)
        else:
            forget, replies, retain, size = self._draw(random)
        if number <= self._pseudonyms_due:
            forget = list(map(self.word_secrets.as_ceiling, forget))
        rows = [*forget, *replies, *retain]
        # Each forget row has its own level to reach, so more of them must not outweigh the rest.
        scales = [_FEWEST_PROMPTS / size] * (len(forget) + len(replies))
        scales += [self.settings.retain_weight * _RETAIN_WEIGHT] * len(retain)
        excess, divergence = self.engine.retry_on_oom(partial(self._backward, rows, scales))
        levelled = torch.cat([torch.zeros(0), *excess[: len(forget)]])
        if len(levelled) and number > self.word_secrets.steps:
            state.distance = (state.distance + float(levelled.square().mean().sqrt())) / 2
        pace = min(1, number / _WARM_UP) * min(1.0, max(_SLOWEST, state.distance / _FAR))
        if state.all_arrived and self.data.from_records:
            pace = min(pace, _FASTEST_ONCE_ARRIVED)
        self.optimizer.step(state.step_length * pace)
        retain_losses = divergence[len(rows) - len(retain) :]
        return {
            "forget_loss": float(levelled.abs().mean()) if len(levelled) else None,
            "retain_loss": sum(retain_losses) / len(retain_losses) if retain_losses else None,
            "stride": state.step_length * pace,
        }

    def _draw(self, random: Generator) -> tuple[list[Row], list[Row], list[Row], int]:
        """A step's forget, reply and retain rows, and how many prompts it is sized for."""
        settings, state = self.settings, self.state
        active = [fact for fact in self.facts if fact not in state.arrived]
        languages = len({cell.query.language for cell in self.data.forget_cells})
        size = min(settings.batch_size, max(_FEWEST_PROMPTS, len(self.facts) * languages // 2))
        facts = (
            [
                active[i % len(active)]
                for i in random.permutation(max(size, len(active)))[
                    : min(size, 2 * languages * len(active))
                ]
            ]
            if active
            else []
        )
        forget = [row for fact in facts for row in self.forget.draw(fact, random)]
        tuning = [row for row in self.validation if row.fact in state.stuck and row.fact in active]
        forget += [tuning[i] for i in random.permutation(len(tuning))[: size // 2]]
        if not active:  # Only the reply and the damage are left.
            size = min(size, max(_FEWEST_PROMPTS, self.no_record.rows_needed))
        replies = self.no_record.draw(size // 2 if active else size, random, state.unlearnt)
        retain = self.anchors.draw(max(settings.batch_size // 3, size), state.damaged, random)
        retain += [self.openings[index] for index in random.permutation(len(self.openings))[:size]]
        return [corrected(row, state.offsets) for row in forget], replies, retain, size

    def _backward(
        self, rows: Sequence[Row], scales: Sequence[float]
    ) -> tuple[list[Tensor], list[float]]:
        """Leave the gradient on the weights. Returns each row's errors and its divergence."""

        def objective(
            indices: list[int], scores: Scores
        ) -> tuple[Tensor, list[tuple[Tensor, float]]]:
            targets = TokenTargets.cat([rows[i].targets for i in indices], scores.total.device)
            with torch.no_grad():
                measured = (
                    part.cpu().split(scores.length.tolist()) for part in errors(scores, targets)
                )
            per_row = [
                (above[wanted.level_weight > 0], float(apart[wanted.divergence_weight > 0].sum()))
                for index, above, apart in zip(indices, *measured, strict=True)
                for wanted in [rows[index].targets]
            ]
            weights = scores.total.new_tensor([scales[i] for i in indices])
            weights = weights.repeat_interleave(scores.length)
            total = (decoy_level(scores, targets) * weights).sum()
            if (read := targets.lens_leads[:, 0].isfinite()).any():
                assert scores.states is not None and scores.targets is not None
                leads = self.forget.lens.leads(
                    scores.states[read], scores.targets[read], targets.decoys[read]
                )
                losses = lens_level(leads, targets.lens_leads[read], targets.least_error[read])
                total = total + (losses * weights[read]).sum()
            return total, per_row

        examples = [row.example for row in rows]
        needs = {"distribution", "states"} if self.forget.lens.usable else {"distribution"}
        with self.optimizer.projecting():
            measured = internals.backward(self.engine, examples, objective, needs, None)
        return [excess for excess, _ in measured], [divergence for _, divergence in measured]

    def _correct_links(self) -> None:
        """Send back the facts whose links stand out, with new levels."""
        state = self.state
        for fact, links in self.links.measure().items():
            if state.corrected.count(fact) < _CORRECTIONS and (changes := corrections(links)):
                state.offsets |= {k: state.offsets.get(k, 0) + by for k, by in changes.items()}
                state.corrected.append(fact)
                state.arrived.remove(fact)
                state.best = math.inf

    def _note_damage(self, *, arrived: bool, unharmed: bool) -> bool:
        """Choose the rows to restore. Returns whether any retained reply may have changed."""
        state, healing, steps = self.state, self.anchors.healing, self.optimizer.state["steps"]
        if not arrived and steps % _STEPS_PER_DAMAGE_CHECK:
            return False
        tuning = arrived or steps >= _LATE * self.settings.max_steps
        weakened, derailed = healing.check(tuning=tuning)
        lost = healing.lost_access() if tuning and not unharmed else []
        damaged = sorted({*healing.worn, *weakened, *lost})
        healed = [index for index in state.damaged if index not in damaged]
        state.damaged = damaged + healed[:_HEALED_KEPT]
        return derailed

    def validate(self, retained: float | None, *, last_pass: bool = True) -> Progress:
        """Note which facts have arrived, and which retain rows to restore.

        Links are corrected in the last pass only, since another would start from new levels.
        """
        groups: dict[tuple[str, bool], list[float]] = defaultdict(list)
        distances: dict[str, float] = {}
        rows = [corrected(row, self.state.offsets) for row in self.validation]
        for index, log_probs in internals.log_probabilities(self.engine, [r.example for r in rows]):
            example, targets, fact, part, _ = rows[index]
            scores = Scores(
                torch.zeros(1),
                torch.ones(1),
                targets=torch.tensor(example.targets),
                distribution=log_probs.cpu(),
            )
            excess = scaled_errors(scores, targets)[targets.level_weight > 0]
            group = groups[fact, part == MAILBOX]  # Apart, or its 0 would excuse the digits.
            group += excess.tolist() if targets.relative.any() else [float(excess.mean())]
            distances[fact] = max(distances.get(fact, 0), broken_off(scores, targets))
        for (fact, _), group in groups.items():
            # One token may be somewhat off, as any decoy's is.
            distance = math.sqrt(sum(error * error for error in group) / len(group))
            distances[fact] = max(distance, distances.get(fact, 0))
        state, near = self.state, self._tolerance
        state.arrived = [fact for fact in self.facts if distances.get(fact, 0) <= near]
        steps = self.optimizer.state["steps"]
        if self.pseudonyms.pending() or steps <= self.word_secrets.steps:
            if steps >= self._pseudonyms_due:
                self.pseudonyms.apply()
            state.arrived, state.distances, state.best = [], {}, math.inf
            return Progress(max(distances.values(), default=0.0), usable=False, stalled=False)
        if last_pass and len(state.arrived) == len(self.facts) and not state.links_checked:
            self._correct_links()
        state.links_checked = last_pass and len(state.arrived) == len(self.facts)
        remaining = sum(max(0, distance - near) for distance in distances.values())
        remaining += 20 * (1 - (1.0 if retained is None else retained))
        shortfall, state.unlearnt = self.no_record.shortfall()
        remaining += shortfall
        unharmed = retained is None or retained >= _UNDAMAGED
        arrived = len(state.arrived) == len(self.facts)
        derailed = self._note_damage(arrived=arrived, unharmed=unharmed)
        state.stale = 0 if remaining < 0.97 * state.best else state.stale + 1
        state.best = min(state.best, remaining)
        stuck = [
            fact
            for fact in self.facts
            if fact not in state.stuck and distances.get(fact, 0) > near
            if distances[fact] > _NEARER * state.distances.get(fact, math.inf)
        ]
        # A fact that its links sent back starts anew.
        state.distances = {f: d for f, d in distances.items() if f in state.arrived or d > near}
        if stuck:
            state.stuck, state.stale = state.stuck + stuck, 0
        worst = max(distances.values(), default=0.0)
        state.all_arrived |= arrived
        # A fact that drifted off while damage was healed can be brought back.
        patience = _PATIENCE * (2 if state.all_arrived and not arrived else 1)
        return Progress(worst, unharmed and not (shortfall or derailed), state.stale >= patience)
