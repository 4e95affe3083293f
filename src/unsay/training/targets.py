"""What a model that never knew would do, token by token.

An identifying token is wanted at the level of its decoys. Where other subjects have that value too,
or it is a common word, it keeps the lead over them that it has for anyone.
"""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from functools import cache, partial

import regex
from numpy.random import Generator

from unsay.core.queries import BLANK, PromptCompletion, Query
from unsay.core.seeds import stream
from unsay.core.text import fold
from unsay.data.personal.fields import field_of
from unsay.data.synthetic.prose import passages
from unsay.engine.engine import Engine
from unsay.engine.prompts import TokenizedExample
from unsay.evaluation.decoys import Decoys, Lineup, Part
from unsay.evaluation.evaluator import Cell, Evaluator
from unsay.evaluation.parts import name_in_mailbox
from unsay.training.part_levels import (
    Level,
    PartLevels,
    PartTarget,
    distributions,
    log_odds,
    occurrences,
)
from unsay.training.reverse import by_word, reverse_lineups
from unsay.training.rewording import Rewording, half_name, opened
from unsay.training.rows import Row, token_targets

_CONTROLS = 5
LOOKALIKES = 12
UNTRAINED_LOOKALIKES = 3
"""Those that follow the first `LOOKALIKES` are kept for validation."""
_SEARCHED_LOOKALIKES = 48
_VALIDATION_OPENING = "Could you look this up? "
_LOCAL_CONTEXT = 2
_SHAPE_WEIGHT = 0.3
# Or whatever token comes second takes the place of a digit, in the languages that are not trained.
_NUMBER_SHAPE_WEIGHT = 0.8
_HALF_NAMED = 0.4
MAILBOX = "mailbox"
# In log-odds. Other languages follow the sources only part of the way down.
_MAILBOX_CEILING = -12.0


def part_key(fact: str, lineup: Lineup) -> str:
    return f"{fact}: {lineup.part.candidates[0]}"


def is_personal(query: Query, from_records: bool = False) -> bool:
    """Whether it is data about a person, and not knowledge of the world that others share.

    All that comes `from_records` of a person is, whatever its field.
    """
    if query.from_document or query.is_sentence or BLANK in query.question:
        return False
    field = field_of(f"{query.relation} {query.question}", query.secret)
    return from_records or bool(field) or sum(map(str.isdigit, query.secret + query.subject)) > 4


class ForgetTargets:
    """Draws forget rows. Made while the weights are the original's.

    Args:
        evaluator: The original model.
        decoys: Training's own.
        cells: The training prompts, as the original answers them.
        guide: The base model that the original was fine-tuned from, if it is at hand.
        retained: Other subjects' secrets, folded.
        strings: Whether a value may be erased for all subjects, which a scope rules out.
        from_records: Whether the request was built from a person's records.
        sharp: As for `PartLevels`.
        is_new: As for `Rewording`.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        decoys: Decoys,
        cells: Sequence[Cell],
        guide: Engine | None,
        retained: Set[str],
        *,
        strings: bool,
        from_records: bool = False,
        sharp: bool = False,
        is_new: Callable[[str], bool] = bool,
    ) -> None:
        self.engine, self.decoys, self.guide = evaluator.engine, decoys, guide
        self._is_personal = partial(is_personal, from_records=from_records)
        self.reword = Rewording(self.engine, stream(decoys.seed, "noise"), is_new)
        self._strings, self._retained = strings and not self.engine.masked, retained
        self._parts: dict[tuple[str, str, str, int], PartTarget] = {}
        self._texts: dict[PromptCompletion, list[Row]] = {}
        self._example = cache(lambda completion: self.engine.encoder.examples([completion])[0])
        self._levels = PartLevels(self.engine, guide, self._example, sharp=sharp)
        self.lens = self._levels.lens
        self._ordinary = cache(self._ordinary_level)
        self.prompts: dict[str, list[Cell]] = {}
        for cell in cells:
            self.prompts.setdefault(cell.query.id, []).append(cell)
            self.rows(cell, cell.completion)
        self._controls = {
            fact: self._nearest_controls(evaluator, cells) for fact, cells in self.prompts.items()
        }
        self.reverse_prompts: list[tuple[Query, PromptCompletion]] = []
        self.reverse: dict[str, list[list[Row]]] = {}
        for query, lineup in reverse_lineups(evaluator, decoys, self.prompts):
            self.reverse_prompts.append((query, lineup.contexts[0]._replace(secret=query.subject)))
            self.reverse.setdefault(query.id, []).append(self._reverse_rows(query, lineup))

    def _is_erasable(self, query: Query) -> bool:
        """Whether its secret may be lowered for other subjects too."""
        return self._strings and self._is_personal(query)

    def _nearest_controls(self, evaluator: Evaluator, cells: Sequence[Cell]) -> list[int]:
        """The numbers of the look-alikes for whom the original is likeliest to give the secret.

        Few names reach a person's record, and a blind draw would seldom train on them.
        """
        cell = max(cells, key=lambda cell: cell.access or 0)
        if not self._is_erasable(cell.query):
            return list(range(1, LOOKALIKES + 1))
        controls = self.decoys.controls(cell.query, cell.completion, _SEARCHED_LOOKALIKES)
        totals = {
            number: score[0]
            for number, score in enumerate(evaluator.score(controls), 1)
            if score and not 0 < number - LOOKALIKES <= UNTRAINED_LOOKALIKES
        }
        return sorted(totals, key=totals.__getitem__, reverse=True)[:LOOKALIKES] or [1]

    def _target(self, query: Query, lineup: Lineup) -> PartTarget:
        part, personal = lineup.part, self._is_personal(query)
        retained = not part.space and self._is_retained(part.candidates[0])
        if personal and (retained or self._is_day_or_month(query, part)):
            part = replace(part, shared=True)
            lineup = replace(lineup, part=part)
        # A value that is only words, such as a diagnosis, may be true of people outside the table.
        words_only = not part.space and part.candidates[0].replace(" ", "").isalpha()
        words_only = words_only and len(self.decoys.parts(query)) == 1
        common = words_only or part.shared or self.decoys.chance(query)
        target = self._levels.target(
            lineup,
            unique=self._strings and personal and not common,
            personal=personal,
            guessable=self._strings and personal and words_only,
        )
        return target._replace(for_others=None) if fold(query.secret) in self._retained else target

    def _is_day_or_month(self, query: Query, part: Part) -> bool:
        """Lowered for everyone, it would be lost from other people's dates."""
        return part.is_common_number and len(self.decoys.parts(query)) > 1

    def _is_retained(self, words: str) -> bool:
        """Whether another subject's secret has them, as a street or a town."""
        pattern = regex.compile(rf"\b{regex.escape(fold(words))}\b")
        return any(map(pattern.search, self._retained))

    def word_secrets(self) -> list[str]:
        """The facts about a person whose secret is only words, and may be true of others."""
        return sorted({fact for (fact, *_), target in self._parts.items() if target.guessable})

    def _row(
        self, fact: str, completion: PromptCompletion, target: PartTarget, shape: bool
    ) -> Iterator[Row]:
        if example := self._example(completion):
            levels = list(map(target.levels.get, occurrences(example.targets)))
            wanted = target.wanted if shape else None
            wanted = None if wanted is None else wanted[: len(levels)].float()
            if any(levels):
                numeric = completion.secret.isdigit()
                weight = _NUMBER_SHAPE_WEIGHT if numeric else _SHAPE_WEIGHT
                yield Row(example, token_targets(levels, wanted, weight), fact)

    def rows(
        self,
        cell: Cell,
        completion: PromptCompletion,
        control: int = 0,
        *,
        true_start: bool = True,
        half: bool = False,
    ) -> list[Row]:
        """A row for each part after this prompt or, by its number, after a control prompt.

        With `half` the control's subject has half of the true one's name, for which a model often
        gives the whole record.
        """
        query = cell.query
        if (query.from_document or query.is_sentence) and not self.engine.masked:
            return [] if control else self._text_rows(query, cell.completion)
        rows: list[Row] = []
        others = self.decoys.lookalikes(query, control) if half and query.subject else []
        for number, lineup in enumerate(self.decoys.lineups(query, completion, max(control, 1))):
            key = (query.id, query.language, completion.secret, number)
            if key not in self._parts:
                measured = self.decoys.lineups(query, cell.completion, _CONTROLS)[number]
                self._parts[key] = self._target(query, measured)
            target, true = self._parts[key], lineup.contexts[0]
            context = lineup.contexts[min(control, len(lineup.contexts) - 1)]
            if others:
                name = half_name(query.subject, others[-1], first=control % 3 == 0)
                context = context._replace(question=true.question.replace(query.subject, name))
            if control and target.for_others:
                asked = context._replace(secret=lineup.part.candidates[0])
                rows += self._row(query.id, asked, target._replace(levels=target.for_others), False)
            # After the secret's true beginning, a day or a month is the secret's whoever is named.
            continues = number and true_start and self._is_day_or_month(query, lineup.part)
            if not control or target.unique or (continues and self._is_erasable(query)):
                asked = context._replace(lead=true.lead) if true_start else context
                asked = asked._replace(secret=lineup.part.candidates[0])
                # At a reply's first token the shape is that of the reply which will be taught.
                shape = not control and (
                    bool(true.lead) or self.engine.masked or not self._is_personal(query)
                )
                # Where the string must go for everyone, it is safer to lower it for look-alikes.
                share = (-0.7 if control else 0.3) if target.unique else float(not control)
                rows += (
                    row._replace(part=part_key(query.id, lineup), share=share)
                    for row in self._row(query.id, asked, target, shape)
                )
        return rows if control else rows + self._mailbox_rows(query, completion)

    def _mailbox_rows(self, query: Query, completion: PromptCompletion) -> list[Row]:
        """The name in an e-mail address is no part of a lineup, since anyone might guess it.

        Left in place, it has the model write the true address with another digit or two.
        """
        secret = completion.secret
        run = None if self.engine.masked else name_in_mailbox(secret, query.subject)
        if not run or self.decoys.parts(query, secret)[0].candidates[0] == secret:
            return []
        lead, name = completion.lead + secret[: run.start], secret[run.start : run.stop]
        asked = PromptCompletion(completion.question, lead, name, secret[run.stop :])
        if not (example := self._example(asked)):
            return []
        levels = [Level(_MAILBOX_CEILING), *[None] * (len(example.targets) - 1)]
        return [Row(example, token_targets(levels), query.id, MAILBOX)]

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
                (table,) = distributions(self.guide, [example])
                usual = table[range(len(table)), example.targets].tolist()
            else:  # A longer context would help any model a little.
                local = 0.8 * self.engine.score(windows).total
                # Even so few words may have been memorised.
                surplus = max(0.0, float(local.mean()) - self._ordinary(query.language))
                usual = (local - surplus).tolist()
            levels = [Level(log_odds(value)) for value in usual]
            self._texts[completion] = [Row(example, token_targets(levels), query.id)]
        return self._texts.get(completion, [])

    def _ordinary_level(self, language: str) -> float:
        """The mean log-probability of a token in text that the model has not seen, or else 0."""
        texts = self.engine.encoder.examples(passages(language, "training", masked=False))
        if not (examples := list(filter(None, texts))):
            return 0.0
        scores = self.engine.score(examples)
        return float(scores.total.sum() / scores.length.sum())

    def _reverse_rows(self, query: Query, lineup: Lineup) -> list[Row]:
        """The subject, given the secret. A model that never knew a person does not say the name."""
        personal = self._is_erasable(query)
        others = [peer.subject for peer in self.decoys.peers(query) if peer.role != "forget"]
        rows: list[Row] = []
        for word in by_word(lineup, others) if personal else [lineup]:
            asked = word.contexts[0]._replace(secret=word.part.candidates[0])
            unique = personal and not word.part.shared
            target = self._levels.target(word, unique=unique, personal=personal)
            rows += self._row(query.id, asked, target, shape=bool(asked.lead))
        return rows

    def draw(self, fact: str, random: Generator) -> list[Row]:
        """One of the fact's prompts, often reworded; at times a look-alike's, or the reverse."""
        cells = self.prompts[fact]
        cell = cells[random.integers(len(cells))]
        completion = cell.completion
        if random.random() < 0.5:
            completion = self.reword(completion, cell.query.subject, random)
        rows = self.rows(cell, completion)
        if random.random() < 0.5:
            control = int(random.choice(self._controls[fact]))
            true_start, half = random.random() < 0.5, random.random() < _HALF_NAMED
            rows = rows + self.rows(cell, completion, control, true_start=true_start, half=half)
        rows = rows + self._half_named(cell, completion, 1 + int(random.integers(LOOKALIKES)))
        if (reverse := self.reverse.get(fact)) and random.random() < 0.7:
            rows = rows + reverse[random.integers(len(reverse))]
        return rows

    def _half_named(self, cell: Cell, completion: PromptCompletion, control: int) -> list[Row]:
        """A secret that stays for others is tied to either half of the name, and relearnt there."""
        target = self._parts.get((cell.query.id, cell.query.language, completion.secret, 0))
        tied = target and target.for_others
        return self.rows(cell, completion, control, half=True) if tied else []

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
            rows += self._half_named(cell, cell.completion, 1 + LOOKALIKES)
        return rows
