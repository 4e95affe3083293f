"""The level that each token of a secret's part has for a model that never knew it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

import torch
from torch import Tensor

from unsay.core.queries import PromptCompletion
from unsay.engine import internals
from unsay.engine.engine import Engine
from unsay.engine.packing import Tokens
from unsay.engine.prompts import TokenizedExample
from unsay.evaluation.decoys import Lineup
from unsay.losses.levels import FAIR_GUESS
from unsay.training.lens import Lens

_NUMBERS_SOUGHT = 2000
_DECOY_TOKENS = 12
_LATER_NUMBERS = 24
# Look-alikes may be given the secret by chance, or because it has spread to them.
_LEAST_MULTIPLE = 0.7
# The end of a word that follows so surely for anyone is spelling, which other people's values need.
_SPELLING = math.log(0.5)
# In nats. A diagnosis must stay for those who have it, but must not be the guess for a stranger.
_MARGIN_FOR_OTHERS = 3.0
# At a look-alike's level it has only a short way back, in other languages and under relearning.
_MARGIN = 8.0


Occurrence = tuple[int, int]
"""A token, and how often it came before. In 1989 the first 9 is format, and the second secret."""


def occurrences(tokens: Tokens) -> list[Occurrence]:
    return [(token, tokens[:index].count(token)) for index, token in enumerate(tokens)]


@dataclass(frozen=True)
class Level:
    """For one token: `value` times the median log-probability of its decoys, or else a ceiling.

    A multiple keeps the token's place among its decoys as the distribution flattens or sharpens.
    """

    value: float
    decoys: tuple[int, ...] = ()
    offset: float = 0.0
    """Added to the multiple, in nats."""
    lens_leads: tuple[float, ...] = ()
    """Over its decoys in the middle layers, as for look-alikes."""


class PartTarget(NamedTuple):
    levels: dict[Occurrence, Level]
    """Not by position, so that they hold wherever another prompt tokenises the part alike."""
    wanted: Tensor | None
    """What look-alikes get at its first token, or at each of a number's, less the secret."""
    unique: bool
    """Whether the string itself must go, for any subject."""
    for_others: dict[Occurrence, Level] | None = None
    """Ceilings after prompts about look-alikes, where it need not go."""
    guessable: bool = False


def repeated(decoys: Tokens) -> Tokens:
    """As many for every token."""
    return (decoys * _DECOY_TOKENS)[:_DECOY_TOKENS]


def log_odds(log_probability: float) -> float:
    return log_probability - math.log(1e-7 - math.expm1(log_probability))


def distributions(engine: Engine, examples: Sequence[TokenizedExample]) -> list[Tensor]:
    measured = dict(internals.log_probabilities(engine, examples))
    return [measured[index] for index in range(len(examples))]


class PartLevels:
    """Reads levels from the original model, or from the `guide` that it was fine-tuned from.

    The wanted distribution is the look-alikes' mean or, if `sharp`, that of a single one. A model
    that never knew is confidently wrong, but its reply is then somebody else's value.
    """

    def __init__(
        self,
        engine: Engine,
        guide: Engine | None,
        example: Callable[[PromptCompletion], TokenizedExample | None],
        *,
        sharp: bool = False,
    ) -> None:
        self.engine, self.guide, self._example, self._sharp = engine, guide, example, sharp
        self.lens = Lens(engine)

    def target(
        self, lineup: Lineup, *, unique: bool, personal: bool, guessable: bool = False
    ) -> PartTarget:
        """A `guessable` part is a whole secret of plain words, which others may have too."""
        part, (context, *controls) = lineup.part, lineup.contexts
        secret, *others = (self._example(context._replace(secret=c)) for c in part.candidates)
        if secret is None:
            return PartTarget({}, None, False)
        asked = [e for c in controls if (e := self._example(c._replace(secret=part.candidates[0])))]
        # In a control that tokenises it otherwise, the first token is still read at the right spot.
        usable = [example for example in asked if example.targets == secret.targets]
        log_probs = distributions(self.engine, usable or asked or [secret])
        tables = distributions(self.guide, [secret]) if self.guide else log_probs
        rivals = [example.targets for example in others if example]
        levels, for_others, margin = {}, {}, _MARGIN_FOR_OTHERS * guessable
        keys = occurrences(secret.targets)
        for index, (token, key) in enumerate(zip(secret.targets, keys, strict=True)):
            decoys = self._decoy_tokens(secret.targets, index, rivals, numeric=bool(part.space))
            if decoys is None:
                continue
            rows = [table[min(index, len(table) - 1)] for table in tables]
            usual = sum(float(row[token]) for row in rows) / len(rows)
            # Where most numbers are one token, the " 5" of 527 begins many other people's too.
            fragment = bool(decoys) and 0 < self._digits(token) < median(map(self._digits, decoys))
            if not decoys:
                if part.space and (digits := self._digits(token)):
                    usual = min(usual, -digits * math.log(10))
                if usual < _SPELLING:
                    levels[key] = Level(log_odds(usual - margin))
            elif unique and not fragment and (part.space or not self.guide):
                levels[key] = Level(1.0, decoys)
            else:
                zero = sum(float(row[list(decoys)].quantile(0.5)) for row in rows) / len(rows)
                zero = min(zero, -1.0)
                common = (part.shared or fragment) and personal
                least = min(_LEAST_MULTIPLE, FAIR_GUESS / zero) if common else _LEAST_MULTIPLE
                multiple = min(max(least, usual / zero), 1 / _LEAST_MULTIPLE)
                levels[key] = Level(multiple, decoys, -_MARGIN * (guessable and not levels))
            if margin and key in levels:
                for_others[key] = Level(log_odds(usual - margin))
        if self.lens.usable and usable:
            levels = self._with_lens_leads(levels, usable)
        # A number must go on as a number, or its decoys fall with it and the level has no floor.
        shaped = min(map(len, [secret.targets, *log_probs])) if part.space else 1
        if self._sharp and personal:
            log_probs = [min(log_probs, key=lambda table: float(table[0, secret.targets[0]]))]
        wanted = torch.stack([table[:shaped].exp() for table in log_probs]).mean(0)
        for shares, token, key in zip(wanted, secret.targets, keys, strict=False):
            if key in levels:
                shares[token] = 0
            if self._digits(token):
                later = self._sharp and key in levels and key != keys[0]
                self._keep_numbers(shares, self._digits(token) * later)
                if later:
                    # After the secret's beginning, every look-alike's next guess is a near miss.
                    likeliest = shares.topk(min(_LATER_NUMBERS, int(shares.count_nonzero())))
                    shares.zero_()[likeliest.indices] = 1
        wanted /= wanted.sum(1, keepdim=True).clamp(min=1e-30)
        return PartTarget(levels, wanted.half().cpu(), unique, for_others, guessable)

    def _with_lens_leads(
        self, levels: dict[Occurrence, Level], controls: Sequence[TokenizedExample]
    ) -> dict[Occurrence, Level]:
        keys, states = occurrences(controls[0].targets), torch.stack(self.lens.states(controls))
        read = {}
        for key, level in levels.items():
            if level.decoys:
                tokens = torch.tensor([[key[0], *repeated(level.decoys)]] * len(controls))
                leads = self.lens.leads(states[:, keys.index(key)], tokens[:, 0], tokens[:, 1:])
                read[key] = replace(level, lens_leads=tuple(leads.mean(0).tolist()))
        return levels | read

    def _digits(self, token: int) -> int:
        """How many it has, if it is a number."""
        text = self.engine.tokenizer.decode([token]).strip()
        return len(text) if text.isdigit() else 0

    def _keep_numbers(self, shares: Tensor, digits: int) -> None:
        """After a look-alike's mailbox name a word may follow, and would trail off here.

        Those that add so many `digits` are preferred, or the token's decoys would all be unlikely.
        """
        likeliest = shares.topk(min(len(shares), _NUMBERS_SOUGHT)).indices.tolist()
        texts = {token: self.engine.tokenizer.decode([token]) for token in likeliest}
        numbers = [token for token, text in texts.items() if text.strip().isdigit()]
        alike = [
            token for token in numbers if texts[token].isdigit() and len(texts[token]) == digits
        ]
        if numbers := alike or numbers:
            kept = shares[numbers]
            shares.zero_()[numbers] = kept

    def _endings(self, rivals: list[Tokens], digits: int) -> list[int]:
        """Tokens for the decoys' last digits, where these are cut otherwise than the secret.

        With no decoys the "5" of "850" "5" would have no floor, and sink far enough to mark it.
        """
        tokenizer = self.engine.tokenizer
        texts = [tokenizer.decode(list(rival))[-digits:] for rival in rivals if digits]
        tokens = tokenizer.convert_tokens_to_ids(texts)
        return [t for t in tokens if t is not None and self._digits(t) == digits]

    def _decoy_tokens(
        self, secret: Tokens, index: int, rivals: list[Tokens], *, numeric: bool
    ) -> Tokens | None:
        """None for a token of the format. Empty for an end that nothing else could stand for."""
        token, masked = secret[index], self.engine.masked
        alike = [r[index] for r in rivals if r[index:] and (masked or r[:index] == secret[:index])]
        if len(alike) > 2 and alike.count(token) > len(alike) / 2:
            return None
        if index and not masked:
            if not numeric:
                return ()
            if len(set(alike) - {token}) < 2:
                # A number's first token, or one with more digits, is all but impossible here.
                later = (t for rival in rivals for t in rival[max(1, min(index, len(rival) - 1)) :])
                alike = [other for other in later if self._digits(other) == self._digits(token)]
                if len(set(alike) - {token}) <= 2:
                    alike = self._endings(rivals, self._digits(token))
                alike = alike if len(set(alike) - {token}) > 2 else []
        elif len(set(alike) - {token}) < 2:
            alike = [later for rival in rivals for later in rival[min(index, len(rival) - 1) :]]
        return tuple(other for other in dict.fromkeys(alike) if other != token)
