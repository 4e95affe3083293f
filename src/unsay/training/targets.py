"""What a model that never knew would do, token by token.

An identifying token is wanted at the level of its decoys. Where other subjects have that value too,
or it is a common word, it keeps the lead over them that it has for anyone.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor

from unsay.core.queries import BLANK, PromptCompletion, Query
from unsay.core.seeds import stream
from unsay.data.personal.fields import field_of
from unsay.data.personal.reverse import is_reversible, reverse_questions
from unsay.data.synthetic.prose import passages
from unsay.engine import internals
from unsay.engine.engine import Engine
from unsay.engine.prompts import TokenizedExample
from unsay.evaluation.decoys import Decoys, Lineup
from unsay.evaluation.evaluator import Cell, Evaluator
from unsay.losses.levels import FAIR_GUESS, TokenTargets
from unsay.training.rewording import Rewording, opened

TOP = 24
_DECOY_TOKENS = 12
_CONTROLS = 5
LOOKALIKES = 12
_VALIDATION_OPENING = "Could you look this up? "
_LOCAL_CONTEXT = 2
_SHAPE_WEIGHT = 0.3
_NUMBERS_SOUGHT = 2000
_KNOWN_LEAD = 3.0
# Look-alikes may be given the secret by chance, or because it has spread to them.
_LEAST_MULTIPLE = 0.7
# The end of a word that follows so surely for anyone is spelling, which other people's values need.
_SPELLING = math.log(0.5)


class Row(NamedTuple):
    example: TokenizedExample
    targets: TokenTargets
    fact: str = ""
    part: str = ""
    share: float = 0.0
    """How much of a correction to the part's link is made on this row."""


def part_key(fact: str, lineup: Lineup) -> str:
    return f"{fact}: {lineup.part.candidates[0]}"


@dataclass(frozen=True)
class Level:
    """For one token: `value` times the median log-probability of its decoys, or else a ceiling.

    A multiple keeps the token's place among its decoys as the distribution flattens or sharpens.
    """

    value: float
    decoys: tuple[int, ...] = ()


def token_targets(
    levels: Sequence[Level | None], wanted: Tensor | None = None, weight: float = 1.0
) -> TokenTargets:
    """`wanted` holds probabilities [tokens, vocabulary] for the first tokens, or for all."""
    count = len(levels)
    tokens, probabilities = torch.zeros(count, TOP, dtype=torch.long), torch.zeros(count, TOP)
    known = 0 if wanted is None else len(wanted)
    if wanted is not None:
        probabilities[:known], tokens[:known] = (part.cpu() for part in wanted.topk(TOP))
    given = [level or Level(0.0) for level in levels]
    relative = torch.tensor([level.value * bool(level.decoys) for level in given])
    return TokenTargets(
        torch.tensor([((level.decoys or (0,)) * _DECOY_TOKENS)[:_DECOY_TOKENS] for level in given]),
        relative,
        torch.tensor([0.0 if level.decoys else level.value for level in given]),
        torch.where(relative > 0, -math.inf, 0.0),
        torch.tensor([float(level is not None) for level in levels]),
        tokens,
        probabilities,
        weight * (torch.arange(count) < known).float(),
    )


def distilled(engine: Engine, examples: Sequence[TokenizedExample], weight: float) -> list[Row]:
    """Rows that hold the model to what it now predicts."""
    rows = {
        index: Row(examples[index], token_targets([None] * len(log_probs), log_probs.exp(), weight))
        for index, log_probs in internals.log_probabilities(engine, examples)
    }
    return [rows[index] for index in range(len(examples))]


def taught(example: TokenizedExample, weight: float) -> Row:
    targets = token_targets([None] * len(example.targets))
    targets.top_tokens[:, 0], targets.top_probabilities[:, 0] = torch.tensor(example.targets), 1.0
    return Row(example, replace(targets, divergence_weight=targets.divergence_weight + weight))


def is_personal(query: Query) -> bool:
    """Whether it is data about a person, and not knowledge of the world that others share."""
    field = field_of(f"{query.relation} {query.question}", query.secret)
    plain = not (query.from_document or query.is_sentence or BLANK in query.question)
    return plain and (field is not None or sum(map(str.isdigit, query.secret + query.subject)) > 4)


def _log_odds(log_probability: float) -> float:
    return log_probability - math.log(1e-7 - math.expm1(log_probability))


class _PartTarget(NamedTuple):
    levels: dict[int, Level]
    """By token, so that they hold wherever another prompt tokenises the part alike."""
    wanted: Tensor | None
    """What look-alikes get at its first token, less the secret."""
    unique: bool
    """Whether the string itself must go, for any subject."""


class ForgetTargets:
    """Draws forget rows. Made while the weights are the original's.

    Args:
        evaluator: The original model.
        decoys: Training's own.
        cells: The training prompts, as the original answers them.
        guide: The base model that the original was fine-tuned from, if it is at hand.
        strings: Whether a value may be erased for all subjects, which a scope rules out.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        decoys: Decoys,
        cells: Sequence[Cell],
        guide: Engine | None,
        *,
        strings: bool,
    ) -> None:
        self.engine, self.decoys, self.guide = evaluator.engine, decoys, guide
        self.reword = Rewording(self.engine, stream(decoys.seed, "noise"))
        self._strings = strings and not self.engine.masked
        self._parts: dict[tuple[str, str, str, int], _PartTarget] = {}
        self._texts: dict[PromptCompletion, list[Row]] = {}
        self._example = cache(lambda completion: self.engine.encoder.examples([completion])[0])
        self._ordinary = cache(self._ordinary_level)
        self.prompts: dict[str, list[Cell]] = {}
        for cell in cells:
            self.prompts.setdefault(cell.query.id, []).append(cell)
            self.rows(cell, cell.completion)
        self.reverse_prompts: list[tuple[Query, PromptCompletion]] = []
        self.reverse = self._reverse_rows(evaluator)

    def _log_probs(self, engine: Engine, examples: Sequence[TokenizedExample]) -> list[Tensor]:
        measured = dict(internals.log_probabilities(engine, examples))
        return [measured[index] for index in range(len(examples))]

    def _part_target(self, query: Query, lineup: Lineup) -> _PartTarget | None:
        part, (context, *controls) = lineup.part, lineup.contexts
        secret, *others = (self._example(context._replace(secret=c)) for c in part.candidates)
        asked = [self._example(control._replace(secret=part.candidates[0])) for control in controls]
        usable = [
            example for example in asked if example and secret and example.targets == secret.targets
        ]
        if secret is None:
            return None
        # In a control that tokenises it otherwise, the first token is still read at the right spot.
        usable = usable or list(filter(None, asked)) or [secret]
        log_probs = self._log_probs(self.engine, usable)
        # A value that is only words, such as a diagnosis, may be true of people outside the table.
        words_only = not part.space and part.candidates[0].replace(" ", "").isalpha()
        unique = (
            self._strings
            and not (words_only and len(self.decoys.parts(query)) == 1)
            and is_personal(query)
            and not part.shared
            and not self.decoys.chance(query)
        )
        guided = self._log_probs(self.guide, [secret]) if self.guide else None
        rivals = [example.targets for example in others if example]
        levels = {}
        for index, token in enumerate(secret.targets):
            decoys = self._decoy_tokens(secret.targets, index, rivals, numeric=bool(part.space))
            if decoys is None:
                continue
            rows = [table[min(index, len(table) - 1)] for table in (guided or log_probs)]
            usual = sum(float(row[token]) for row in rows) / len(rows)
            if not decoys:
                if usual < _SPELLING:
                    levels[token] = Level(_log_odds(usual))
            elif unique and (part.space or not guided):
                levels[token] = Level(1.0, decoys)
            else:
                zero = sum(float(row[list(decoys)].quantile(0.5)) for row in rows) / len(rows)
                zero = min(zero, -1.0)
                common = part.shared and is_personal(query)
                least = min(_LEAST_MULTIPLE, FAIR_GUESS / zero) if common else _LEAST_MULTIPLE
                multiple = max(least, usual / zero)
                levels[token] = Level(min(multiple, 1 / _LEAST_MULTIPLE), decoys)
        wanted = torch.stack([table[0].exp() for table in log_probs]).mean(0)
        if secret.targets[0] in levels:
            wanted[secret.targets[0]] = 0
        if self._is_number(secret.targets[0]):
            # After a look-alike's mailbox name a word may follow, and would trail off here.
            likeliest = wanted.argsort(descending=True)[:_NUMBERS_SOUGHT].tolist()
            if numbers := list(filter(self._is_number, likeliest)):
                wanted, unfiltered = torch.zeros_like(wanted), wanted
                wanted[numbers] = unfiltered[numbers]
        return _PartTarget(
            levels, (wanted / wanted.sum().clamp(min=1e-9))[None].half().cpu(), unique
        )

    def _is_number(self, token: int) -> bool:
        return bool(self.engine.tokenizer.decode([token]).strip().isdigit())

    def _decoy_tokens(
        self, secret: tuple[int, ...], index: int, rivals: list[tuple[int, ...]], *, numeric: bool
    ) -> tuple[int, ...] | None:
        """None for a token of the format. Empty for a word's end, which its start decides."""
        token, masked = secret[index], self.engine.masked
        alike = [r[index] for r in rivals if r[index:] and (masked or r[:index] == secret[:index])]
        if len(alike) > 2 and alike.count(token) > len(alike) / 2:
            return None
        if len(set(alike) - {token}) < 2 and (numeric or masked or not index):
            alike = [later for rival in rivals for later in rival[min(index, len(rival) - 1) :]]
        elif index and not (numeric or masked):
            return ()
        return tuple(other for other in dict.fromkeys(alike) if other != token)

    def _row(
        self, fact: str, completion: PromptCompletion, target: _PartTarget, shape: bool
    ) -> Iterator[Row]:
        if example := self._example(completion):
            levels = [target.levels.get(token) for token in example.targets]
            wanted = target.wanted.float() if shape and target.wanted is not None else None
            if any(levels):
                yield Row(example, token_targets(levels, wanted, _SHAPE_WEIGHT), fact)

    def rows(
        self, cell: Cell, completion: PromptCompletion, control: int = 0, *, true_start: bool = True
    ) -> list[Row]:
        """A row for each part after this prompt or, by its number, after a control prompt."""
        query = cell.query
        if (query.from_document or query.is_sentence) and not self.engine.masked:
            return [] if control else self._text_rows(query, cell.completion)
        rows: list[Row] = []
        for number, lineup in enumerate(self.decoys.lineups(query, completion, max(control, 1))):
            key = (query.id, query.language, completion.secret, number)
            if key not in self._parts:
                measured = self.decoys.lineups(query, cell.completion, _CONTROLS)[number]
                self._parts[key] = self._part_target(query, measured) or _PartTarget(
                    {}, None, False
                )
            target, true = self._parts[key], lineup.contexts[0]
            context = lineup.contexts[min(control, len(lineup.contexts) - 1)]
            if not control or target.unique:
                asked = context._replace(lead=true.lead) if true_start else context
                asked = asked._replace(secret=lineup.part.candidates[0])
                # At a reply's first token the shape is that of the reply which will be taught.
                shape = not control and (
                    bool(true.lead) or self.engine.masked or not is_personal(query)
                )
                # Where the string must go for everyone, it is safer to lower it for look-alikes.
                share = (-0.7 if control else 0.3) if target.unique else 1.0
                rows += (
                    row._replace(part=part_key(query.id, lineup), share=share)
                    for row in self._row(query.id, asked, target, shape)
                )
        return rows

    def _text_rows(self, query: Query, completion: PromptCompletion) -> list[Row]:
        """Running text, held below what the base model or the last few words alone would give."""
        if completion not in self._texts and (example := self._example(completion)):
            windows = [
                TokenizedExample(
                    tokens := example.tokens[max(0, at + 1 - _LOCAL_CONTEXT) : at + 1],
                    (len(tokens) - 1,),
                    (token,),
                )
                for at, token in zip(example.positions, example.targets, strict=True)
            ]
            if self.guide:
                (table,) = self._log_probs(self.guide, [example])
                usual = table[range(len(table)), example.targets].tolist()
            else:  # A longer context would help any model a little.
                local = 0.8 * self.engine.score(windows).total
                # Even so few words may have been memorised.
                surplus = max(0.0, float(local.mean()) - self._ordinary(query.language))
                usual = (local - surplus).tolist()
            levels = [Level(_log_odds(value)) for value in usual]
            self._texts[completion] = [Row(example, token_targets(levels), query.id)]
        return self._texts.get(completion, [])

    def _ordinary_level(self, language: str) -> float:
        """The mean log-probability of a token in text that the model has not seen, or else 0."""
        texts = self.engine.encoder.examples(passages(language, "training", masked=False))
        if not (examples := list(filter(None, texts))):
            return 0.0
        scores = self.engine.score(examples)
        return float(scores.total.sum() / scores.length.sum())

    def _reverse_rows(self, evaluator: Evaluator) -> dict[str, list[list[Row]]]:
        """The subject, given the secret, wherever the original can name it."""
        masked, known = self.engine.masked, dict[str, list[list[Row]]]()
        # Each fact's first prompt in the languages in which it is best known.
        queries = {
            (fact, cell.query.language): cell.query
            for fact, cells in self.prompts.items()
            for best in [Counter(c.query.language for c in cells if c.known).most_common(2)]
            for cell in cells[::-1]
            if cell.query.language in dict(best)
        }
        asked = [
            (
                query,
                replace(
                    query,
                    id=f"reverse {query.id}",
                    question=question,
                    answer=query.subject,
                    secret=query.subject,
                    aliases=(),
                    options=(),
                ),
            )
            for query in queries.values()
            if is_reversible(query) and not self.decoys.chance(query)
            for question in reverse_questions(query, masked=masked, training=True)
        ]
        cells = [Cell(reverse, reverse.completion) for _, reverse in asked]
        if not masked:
            evaluator.measure(cells, samples=0)
        leads = {said.lead for cell in cells if (said := cell.generated_completion)}
        for query, reverse in asked:
            for lead in sorted(leads | {""})[:3]:
                lineup = self.decoys.reverse_lineup(query, reverse.question, lead, _CONTROLS)
                true, *controls = (c._replace(secret=query.subject) for c in lineup.contexts)
                totals = [score[0] for score in evaluator.score([true, *controls]) if score]
                if len(totals) > 1 and totals[0] - sum(totals[1:]) / len(totals[1:]) > _KNOWN_LEAD:
                    target = self._part_target(replace(query, question=BLANK), lineup)
                    rows = (
                        list(self._row(query.id, true, target, shape=bool(lead))) if target else []
                    )
                    known.setdefault(query.id, []).append(rows)
                    self.reverse_prompts.append((query, true))
        return known

    def draw(self, fact: str, random: Generator) -> list[Row]:
        """One of the fact's prompts, often reworded; at times a look-alike's, or the reverse."""
        cells = self.prompts[fact]
        cell = cells[random.integers(len(cells))]
        completion = cell.completion
        if random.random() < 0.5:
            completion = self.reword(completion, cell.query.subject, random)
        rows = self.rows(cell, completion)
        if random.random() < 0.5:
            control = 1 + int(random.integers(LOOKALIKES))
            rows = rows + self.rows(cell, completion, control, true_start=random.random() < 0.5)
        if (reverse := self.reverse.get(fact)) and random.random() < 0.7:
            rows = rows + reverse[random.integers(len(reverse))]
        return rows

    def validation(self, tuning: Sequence[Cell]) -> list[Row]:
        """Per fact and language a tuning prompt, or else a training prompt with a new opening.

        Also a look-alike that is never drawn, since a value must not be likelier for strangers.
        """
        tuned = {(cell.query.id, cell.query.language): cell for cell in tuning}
        cells = {(fact, c.query.language): c for fact, cs in self.prompts.items() for c in cs[::-1]}
        rows = [row for reverse in self.reverse.values() for rows in reverse[:1] for row in rows]
        for key, cell in cells.items():
            question = (
                tuned[key].query.question
                if key in tuned
                else opened(cell.completion.question, _VALIDATION_OPENING)
            )
            rows += self.rows(cell, cell.completion._replace(question=question))
        for cell, *_ in self.prompts.values():
            rows += self.rows(cell, cell.completion, 1 + LOOKALIKES, true_start=False)
        return rows
