"""An edit after which the first layers read a person's name as a stranger's.

A change that is learnt from prompts in one language carries over to others only in part. But every
language reaches a person's record through the hidden states of their name, which hardly depend on
the words around it. Those are moved to a pseudonym's by least squares, a layer at a time, as in
MEMIT (Meng et al., 2023).
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import Parameter

from unsay.core.seeds import stream
from unsay.engine import internals, shards
from unsay.engine.packing import Tokens, common_prefix
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import assign, snapshot, swapped
from unsay.evaluation.evaluator import Cell
from unsay.evaluation.labels import name_parts
from unsay.training.data import UnlearningData
from unsay.training.rewording import Rewording, half_name
from unsay.training.subspace import activations, discriminating_basis
from unsay.training.targets import is_personal

# A request for one fact, such as a public figure's phone number, is not about the whole person.
_FEWEST_FACTS = 2
_MOST_LAYERS = 4
# An edit of this rank has room for the tokens of only a few names.
_MOST_PEOPLE = 4
_PROMPTS = 64
_NAMESAKES = 3
_FOLLOWING = 6
_CANDIDATES = 8
_RANK = 64
# With less, the edit grows as large as the matrix, for no more effect, and harms ordinary text.
_RIDGE = 2.0
_HELD_TOKENS = 3800
_HELD_NAMES = 32
_NOISE_SHAPE = (80, 16)
# In nats. A given name that makes the secrets no more than this likelier is left as it is.
_HARMLESS = 1.0
_CHECKED = 12
_NEAR = 0.5
_LEAST_RETAINED = 0.95


class _Renaming(NamedTuple):
    """The states at the first example's positions are to become those at the second's."""

    read: TokenizedExample
    wanted: TokenizedExample


def _people(data: UnlearningData) -> dict[str, list[Cell]]:
    """The known prompts of each person of whom nothing is to stay."""
    people = defaultdict(list)
    for cell in data.forget_cells:
        name = cell.query.subject
        named = len(name) > 1 and name in cell.query.question and not cell.query.is_reverse
        personal = is_personal(cell.query, data.from_records)
        if cell.known and named and personal and name not in data.retained_subjects:
            people[name].append(cell)
    whole = {
        name: known
        for name, known in people.items()
        if len({cell.query.id for cell in known}) >= _FEWEST_FACTS
    }
    return whole if len(whole) <= _MOST_PEOPLE else {}


def _name_stop(tokens: Tokens, other: Tokens) -> int:
    """Where the name ends, given the same prompt with another name."""
    return len(tokens) - common_prefix(tokens[::-1], other[::-1])


def _example(tokens: Tokens, positions: Sequence[int]) -> TokenizedExample:
    return TokenizedExample(tokens[: positions[-1] + 1], tuple(positions), (0,) * len(positions))


class Pseudonyms:
    """Made while the weights are the original's.

    Args:
        data: The rows of the request.
        weights: Those that may change. Of these, the first layers' output matrices are edited.
        held: Examples whose hidden states must stay.
        strangers: Names that the model does not know.
        reword: Varies the words around a name.
    """

    def __init__(
        self,
        data: UnlearningData,
        weights: Mapping[str, Parameter],
        held: Sequence[TokenizedExample],
        strangers: Sequence[str],
        reword: Rewording,
    ) -> None:
        self.data, self.engine, self.strangers, self.reword = data, data.engine, strangers, reword
        self._others = data.retained_subjects
        self.weights, self.applied = weights, False
        self.replaced: dict[str, Tensor] = {}
        """The values of the edited matrices before the last edit."""
        deepest = min(_MOST_LAYERS, self.engine.config.num_hidden_layers // 2)
        matrices = internals.output_matrices(self.engine, weights)
        self._layers = [(layer, name) for layer, name in matrices if layer <= deepest]
        people = _people(data) if self._layers and strangers else {}
        random = stream(data.settings.seed, "pseudonyms")
        renamings = [
            renaming
            for name, cells in people.items()
            for renaming in self._renamings_of(name, cells, _PROMPTS // len(people), random)
        ]
        checked = [r for r in renamings if r.read != r.wanted][:_CHECKED]
        self._checked = [renaming.read for renaming in checked]
        self._read = [renaming.read for renaming in renamings]
        if checked:
            self._held = [*self._rare_words(random), *held]
            self._shifts = self._states([r.wanted for r in renamings]) - self._states(self._read)
            self._start = self._states(self._checked)[:, -1]
            self._way = self._states([r.wanted for r in checked])[:, -1] - self._start

    def _rare_words(self, random: Generator) -> list[TokenizedExample]:
        """Random tokens and other people's names, which are the first to be mistaken for a name."""
        engine = self.engine
        # Half are drawn from the low ids, which bytes and common words have.
        shares = random.random(_NOISE_SHAPE) ** random.choice([1, 6], _NOISE_SHAPE)
        noise = (shares * min(engine.tokenizer.vocab_size, engine.config.vocab_size)).astype(int)
        names = [" ".join(random.permutation(self._others)[:_HELD_NAMES]) for _ in range(3)]
        texts = [*map(tuple, noise.tolist()), *engine.encoder.prompts(names)]
        cut = (tokens[: engine.max_length] for tokens in texts)
        return [_example(tokens, [len(tokens) - 1]) for tokens in cut]

    def _states(self, examples: Sequence[TokenizedExample]) -> Tensor:
        """[tokens, edited layers, width]."""
        return self.engine.token_states(examples)[:, [layer for layer, _ in self._layers]]

    def _share_left(self) -> float:
        """Of the way from the names' original states to their pseudonyms'."""
        moved = self._states(self._checked)[:, -1] - self._start
        return 1 - float((moved * self._way).sum() / self._way.square().sum())

    def pending(self) -> bool:
        """Read from the model, so that it holds after a rollback and in a resumed run too."""
        return bool(self._checked) and self._share_left() > _NEAR

    def apply(self) -> None:
        """Edit the weights, unless that does not work in this model or harms other people."""
        if edited := self._edit():
            matrices = {name: self.weights[name] for name in edited}
            self.replaced = snapshot({name: shards.whole(m) for name, m in matrices.items()})
            assign(matrices, edited)
            self.applied = True
        else:
            self._checked = []

    def _pseudonym(self, name: str, cells: Sequence[Cell]) -> str:
        """As long in tokens as the name, and with its first half unless that finds the record.

        A model gives a stranger somebody's record, and that must not be this person's.
        """
        facts = {cell.query.id: cell.completion for cell in cells}.values()

        def length(text: str) -> int:
            return len(self.engine.tokenizer.encode(f" {text}"))

        def safest(names: Sequence[str]) -> tuple[float, str]:
            gaps = {other: abs(length(other) - length(name)) for other in names}
            least = min(gaps.values())
            names = [other for other, gap in gaps.items() if gap == least][:_CANDIDATES]
            asked = [c._replace(question=c.question.replace(name, n)) for n in names for c in facts]
            totals = torch.tensor([s[0] if s else 0 for s in self.data.evaluator.score(asked)])
            return min(zip(totals.view(len(names), -1).logsumexp(1).tolist(), names, strict=True))

        whole = safest(self.strangers)
        half = safest([half_name(name, other, first=True) for other in self.strangers])
        return half[1] if half[0] < whole[0] + _HARMLESS else whole[1]

    def _renamings_of(
        self, name: str, cells: Sequence[Cell], count: int, random: Generator
    ) -> Iterator[_Renaming]:
        """The name in `count` prompts, and in each a name with half of it, which must stay."""
        pseudonym = self._pseudonym(name, cells)
        nearest = sorted(self._others, key=lambda other: -common_prefix(name, other))
        namesakes = [o for o in self._others if not name_parts(name).isdisjoint(name_parts(o))]
        for turn in range(count):
            completion = cells[int(random.integers(len(cells)))].completion
            if turn % 3:
                completion = self.reword(completion, name, random)
            # A name is often cut into other tokens where no space precedes it.
            form = '"{}"' if turn % 6 == 0 else "{}"
            pool = self._others if random.random() < 0.5 and self._others else self.strangers
            borrowed = pool[int(random.integers(len(pool)))]
            similar = [*(half_name(name, borrowed, first=f) for f in (False, True)), *namesakes]
            names = (name, pseudonym, similar[turn % len(similar)], *nearest[:_NAMESAKES])
            tokens, renamed, namesake, *others = self.engine.encoder.prompts(
                [completion.question.replace(name, form.format(n), 1) for n in names]
            )
            if max(map(len, (tokens, renamed, namesake))) > self.engine.max_length:
                continue
            # Tokens with which another person's name begins too have the same states for both.
            start = max(1, *(common_prefix(tokens, other) for other in (renamed, *others)))
            if start < (stop := _name_stop(tokens, renamed)):
                # The next tokens attend to the name, and would get a part of its edit.
                positions = range(start, min(len(tokens), stop + _FOLLOWING))
                shift, least = len(renamed) - len(tokens), common_prefix(tokens, renamed)
                aligned = [max(least, position + shift) for position in positions]
                yield _Renaming(_example(tokens, positions), _example(renamed, aligned))
            if positions := range(common_prefix(tokens, namesake), _name_stop(namesake, renamed)):
                yield _Renaming(_example(namesake, positions), _example(namesake, positions))

    def _edit(self) -> dict[str, Tensor]:
        engine, edited = self.engine, dict[str, Tensor]()
        # What training has added to a name stays, since it tells the person from a stranger.
        targets = self._states(self._read) + self._share_left() * self._shifts
        names = [name for _, name in self._layers]
        held, _ = activations(engine, names, {}, self._held, _HELD_TOKENS)
        transposed = internals.linear_weights(engine, names)
        before = self.data.retained_access() or 0
        with ExitStack() as edits:
            for number, name in enumerate(names):
                keys = internals.inputs_at(engine, name, self._read)
                errors = (targets - self._states(self._read))[:, number]
                change = _least_squares(keys, errors.to(keys), held[name].to(keys))
                weight = self.weights[name]
                edited[name] = shards.whole(weight) + (change if transposed[name] else change.T)
                edits.enter_context(swapped({name: weight}, edited))
            # It can miss where a norm follows the matrices, whose output is then not simply added.
            arrived = abs(self._share_left()) <= _NEAR
            harmless = (self.data.retained_access() or 0) >= _LEAST_RETAINED * before
            return edited if arrived and harmless else {}


def _least_squares(keys: Tensor, errors: Tensor, held: Tensor) -> Tensor:
    """A matrix [in, out] of low rank that takes the keys to their errors, and `held` to nothing."""
    basis = discriminating_basis(keys, held, _RANK, _RIDGE)
    coordinates = torch.cat([keys, held]) @ basis.T
    damping = _RIDGE * held.square().sum(-1).median() * len(held) / held.shape[1]
    moment = (coordinates.T @ coordinates + damping * basis @ basis.T).double()
    moment.diagonal().mul_(1.001).add_(1e-12)  # Few keys give directions that coincide.
    mixtures = torch.linalg.solve(moment, (coordinates[: len(keys)].T @ errors).double())
    change: Tensor = basis.T @ mixtures.float()
    return change
