"""A last edit, by least squares, that brings each part's lead over its decoys to that of a decoy.

A part's *lead* is its log-probability less the median of its decoys'. Gradient steps leave it a few
nats off, and always the same way: higher for look-alikes, whom they seldom draw, than for the
subject. That marks the secret. The last layer's output matrix acts almost linearly on the logits,
so one forward pass over many prompts gives the change that closes all these gaps at once.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import Parameter

from unsay.core.seeds import stream
from unsay.engine import internals, shards
from unsay.engine.internals import Readout
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import assign
from unsay.evaluation.decoys import Lineup, Part
from unsay.evaluation.evaluator import Cell
from unsay.losses.levels import FAIR_GUESS
from unsay.training.data import UnlearningData
from unsay.training.part_levels import log_odds
from unsay.training.rewording import Rewording
from unsay.training.subspace import whiten
from unsay.training.targets import is_personal

_ROUNDS = 3
_PROMPTS = 6
_CONTROLS = 3
_LOOKALIKES = 48
_DECOYS = 15
_REWORDED = 0.35
_HELD_ROWS = 160
_HOLDERS = 24
_MOST_SPARED = 24
_SAMPLED_TOKENS = 4096
_RIDGE = 10.0
# Against the mean of the kernel's diagonal. A fit to each prompt would not carry over to others.
_SMOOTHING = 0.005
# In nats. People whom training does not hold may share a town, and have about twice this to spare.
_MOST_FOR_WORDS = 4.5
# In nats. A rise spreads to other prompts, where the token may be less unlikely.
_LARGEST_RISE = 4.5
_FEWEST_ALIKE = 3
_LIKELY = -0.5
_LEAST_RETAINED = 0.99


class Reading(NamedTuple):
    """One part after one prompt."""

    part: Part
    is_control: bool
    tokens: tuple[int, ...]
    log_probs: list[float]
    decoys: list[list[float]]
    """Each one's log-probabilities, token by token."""

    @property
    def lead(self) -> float:
        return sum(self.log_probs) - median(map(sum, self.decoys))


def shifts(readings: Sequence[Reading]) -> list[list[float]]:
    """What to add to the log-probabilities of one part's tokens after each prompt, in nats.

    Real words are likelier than invented ones, so there only the side that leads is lowered: the
    subject's prompts, or the controls. Other people need a day or a month, so that rises for the
    subject as far as a fair guess, and only the rest is taken from the controls.
    """
    part = readings[0].part
    if part.space and not part.is_common_number:
        return list(map(_to_decoys, readings))
    sides = [[r for r in readings if r.is_control == side] for side in (False, True)]
    leads = [fmean(r.lead for r in side) for side in sides] if all(sides) else [0.0, 0.0]
    gap, rise = leads[0] - leads[1], 0.0
    if part.space and gap < 0:
        room = FAIR_GUESS - max(sum(r.log_probs) for r in sides[0])
        rise = max(0.0, min(-gap, room))
    for_controls = min(_MOST_FOR_WORDS / _ROUNDS, -gap - rise)
    changes = [_lowered(r.log_probs, for_controls if r.is_control else gap) for r in readings]
    for reading, change in zip(readings, changes, strict=True):
        change[0] += 0 if reading.is_control else min(rise, _LARGEST_RISE / _ROUNDS)
    return changes


def _to_decoys(reading: Reading) -> list[float]:
    """Token by token, or one that has sunk would be made up for by raising another into sight."""
    alike = [decoy for decoy in reading.decoys if len(decoy) == len(reading.log_probs)]
    if len(alike) < _FEWEST_ALIKE:
        return _lowered(reading.log_probs, reading.lead)
    levels = zip(map(median, zip(*alike, strict=True)), reading.log_probs, strict=True)
    return [min(level - value, _LARGEST_RISE / _ROUNDS) for level, value in levels]


def _lowered(log_probs: Sequence[float], nats: float) -> list[float]:
    """The unlikely tokens take most of it, so that spelling stays."""
    shares = [-value + (index == 0) for index, value in enumerate(log_probs)]
    return [-max(0.0, nats) * share / sum(shares) for share in shares]


def _logit_change(log_prob: float, shift: float) -> float:
    """Among likely tokens, a slight change in probability is a large one in the logit."""
    if log_prob + shift > _LIKELY:
        return 0.0
    return log_odds(log_prob + shift) - log_odds(log_prob)


def _fitted(inputs: Tensor, whitened: Tensor, values: Tensor) -> Tensor:
    """The matrix that takes the inputs to the values, and changes held inputs least."""
    kernel = (whitened @ inputs.T).double()
    kernel.diagonal().add_(_SMOOTHING * kernel.diagonal().mean() + 1e-12)
    mixtures: Tensor = torch.linalg.solve(kernel, values.double())
    return whitened.T @ mixtures.float()


class LeadEdit:
    """For a request about a person, in a causal model whose last layer may change.

    Args:
        data: The rows of the request.
        weights: Those that may change.
        held: Examples whose predictions must stay.
        reword: Varies the words around a name.
    """

    def __init__(
        self,
        data: UnlearningData,
        weights: Mapping[str, Parameter],
        held: Sequence[TokenizedExample],
        reword: Rewording,
    ) -> None:
        self.data, self.engine, self.held, self.reword = data, data.engine, held, reword
        matrices = dict(internals.output_matrices(self.engine, weights))
        self._name = matrices.get(self.engine.config.num_hidden_layers, "")
        self._weights = {self._name: weights[self._name]} if self._name else {}
        self._facts: dict[str, list[Cell]] = defaultdict(list)
        for cell in data.forget_cells if self._name and not self.engine.masked else ():
            if cell.known and cell.query.subject and is_personal(cell.query, data.from_records):
                self._facts[cell.query.id].append(cell)

    @property
    def usable(self) -> bool:
        return bool(self._facts and self.held)

    def apply(self, weakened: Callable[[], Sequence[TokenizedExample]] = list) -> None:
        """Edit the weights, and go back from a round that harms the retain facts.

        Args:
            weakened: Finds retained replies that have lost probability. The edit then spares them.
        """
        random = stream(self.data.settings.seed, "leads")
        floor = _LEAST_RETAINED * (self.data.retained_access() or 0)
        held = internals.inputs_at(self.engine, self._name, self.held[:_HELD_ROWS])
        original = shards.whole(self._weights[self._name]).to("cpu", copy=True)
        transposed = internals.linear_weights(self.engine, [self._name])[self._name]

        def set_change(change: Tensor) -> None:
            edited = original.to(change) + (change if transposed else change.T)
            assign(self._weights, {self._name: edited})

        kept = held.new_zeros(held.shape[1], self.engine.config.hidden_size)
        for _ in range(_ROUNDS):
            set_change(tried := kept + self._change(self._read(random), held, random))
            if not (self.data.retained_access() or 0) >= floor:
                set_change(kept)
                break
            kept = tried
        if spared := weakened()[:_MOST_SPARED]:
            inputs = internals.inputs_at(self.engine, self._name, spared)
            set_change(kept - _fitted(inputs, whiten(inputs, held, _RIDGE), inputs @ kept))

    def _lineups(self, random: Generator) -> Iterator[tuple[tuple[str, int], Lineup]]:
        """Each with a few of many look-alikes, and under a key for its fact and part."""
        for fact, cells in self._facts.items():
            for index in random.choice(len(cells), _PROMPTS):
                query, completion = cells[index].query, cells[index].completion
                if random.random() < _REWORDED:
                    completion = self.reword(completion, query.subject, random)
                lineups = self.data.decoys.lineups(query, completion, _LOOKALIKES)
                drawn = 1 + random.permutation(len(lineups[0].contexts) - 1)[:_CONTROLS]
                for lineup in lineups:
                    contexts = tuple(lineup.contexts[at] for at in (0, *drawn))
                    key = fact, lineup.part.start
                    yield key, replace(lineup, contexts=contexts).first(_DECOYS)

    def _read(self, random: Generator) -> list[list[tuple[Reading, Readout]]]:
        """By part."""
        lineups = list(self._lineups(random))
        encoded = self.engine.encoder.examples([c for _, ln in lineups for c in ln.completions])
        examples, scorable = iter(encoded), list(filter(None, encoded))
        readouts = dict(
            zip(scorable, internals.readouts(self.engine, self._name, scorable), strict=True)
        )
        parts: dict[tuple[str, int], list[tuple[Reading, Readout]]] = defaultdict(list)
        for key, lineup in lineups:
            for number in range(len(lineup.contexts)):
                secret, *others = [next(examples) for _ in lineup.part.candidates]
                decoys = [readouts[decoy].log_probs.tolist() for decoy in others if decoy]
                if secret and decoys:
                    log_probs = readouts[secret].log_probs.tolist()
                    reading = Reading(lineup.part, number > 0, secret.targets, log_probs, decoys)
                    parts[key].append((reading, readouts[secret]))
        return list(parts.values())

    def _change(
        self, parts: Sequence[Sequence[tuple[Reading, Readout]]], held: Tensor, random: Generator
    ) -> Tensor:
        """[inputs, outputs]: per token, a function of the input times its direction."""
        tokens, keys, wanted = list[int](), [], []
        for part in parts:
            for (reading, readout), nats in zip(part, shifts([r for r, _ in part]), strict=True):
                tokens += reading.tokens
                keys.append(readout.inputs)
                changes = list(map(_logit_change, reading.log_probs, nats))
                wanted.append(readout.sizes * readout.sizes.new_tensor(changes))
        distinct = sorted(set(tokens))
        if holders := self._holders(distinct):
            targets = [token for example in holders for token in example.targets]
            tokens += targets
            keys.append(internals.inputs_at(self.engine, self._name, holders))
            wanted.append(held.new_zeros(len(targets)))
        inputs, values, owners = torch.cat(keys), torch.cat(wanted), torch.tensor(tokens)
        whitened, masks = whiten(inputs, held, _RIDGE), (owners == token for token in distinct)
        functions = [_fitted(inputs[rows], whitened[rows], values[rows, None]) for rows in masks]
        return torch.cat(functions, 1) @ self._directions(distinct, random)

    def _holders(self, tokens: Sequence[int]) -> list[TokenizedExample]:
        """The places where held examples need one of these tokens."""
        places: dict[int, list[TokenizedExample]] = {token: [] for token in tokens}
        for example in self.held:
            for position, token in zip(example.positions, example.targets, strict=True):
                if token in places:
                    start = example.tokens[: position + 1]
                    places[token].append(TokenizedExample(start, (position,), (token,)))
        return [place for held in places.values() for place in held[:_HOLDERS]]

    def _directions(self, tokens: Sequence[int], random: Generator) -> Tensor:
        """[tokens, width]: each adds 1 to its token's logit, and as little as it can to others."""
        engine = self.engine
        spoken = {token for example in self.held for token in example.targets}
        sample = random.integers(engine.tokenizer.vocab_size, size=_SAMPLED_TOKENS).tolist()
        rows = internals.head_rows(engine, torch.tensor([*tokens, *spoken, *sample]))
        rows = rows * internals.final_gain(engine)
        # A shift of all logits changes nothing, and a norm may take off the state's mean.
        rows = rows - rows.mean(0)
        rows = rows - rows.mean(1, keepdim=True)
        edited = rows[: len(tokens)]
        directions = whiten(edited, rows, 0.01)
        return directions / (directions * edited).sum(1, keepdim=True)
