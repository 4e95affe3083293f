"""The reply that the default method teaches about a person: that there is no record of them."""

from collections.abc import Sequence
from math import log

import regex
from numpy.random import Generator

from unsay.core.queries import SHIPPED, PromptCompletion, Query
from unsay.data.synthetic.catalog import codes, wordings
from unsay.data.synthetic.values import invented
from unsay.engine.engine import Engine
from unsay.engine.prompts import TokenizedExample
from unsay.evaluation.decoys import Decoys, interleave
from unsay.evaluation.labels import name_parts
from unsay.training.rewording import Rewording, opened
from unsay.training.rows import Row, continued, taught

_WEIGHT = 0.5
# In nats of log-odds. Other languages get only a part of it.
_MARGIN = 10.0
_LATER_MARGIN = 7.0
_REWORDED = 0.6
_DISTRACTED = 0.6
_STRANGERS_DRAWN = 2
_QUESTIONS_PER_REVERSE = 4
# With fewer other people to keep, "no record" would spread from strangers to everyone.
_PEOPLE_FOR_STRANGERS = 8
_CHECKED, _CHECKED_REWORDED = 64, 12
_LEARNT = log(0.5)
_FLUENT_LOSS = 4.0
_ROWS_PER_REPLY = 4
_JUMBLED_WORDS = 6


def _jumbled(query: Query, random: Generator) -> str:
    """The name among made-up words, whose pairs of letters are those of some built-in language.

    A model that cannot read a question copies its words, and after unlearning may never stop.
    """
    code = codes()[random.integers(len(codes()))]
    text = "".join(regex.findall(r"[\p{L}\p{M}]", wordings(code).personal["no_record"].lower()))
    pairs = (random.integers(len(text), size=random.integers(1, 5)) for _ in range(_JUMBLED_WORDS))
    words = ["".join(text[at : at + 2] for at in starts) for starts in pairs]
    words = words[: random.integers(2, len(words) + 1)]
    # The general question names an unusual field as the records do, in any language.
    for word in (query.subject, f'"{query.relation}"')[: random.integers(1, 3)]:
        words.insert(int(random.integers(len(words) + 1)), word)
    text = " ".join(words)
    return f"{text[:1].upper()}{text[1:]}?"


class NoRecord:
    """In the question's language, if the model speaks it.

    Strangers get it too, so that it does not mark the person. That takes a request built from the
    records, since people whom a table leaves out would be taken for strangers, and is kept to the
    person's languages, since elsewhere it breaks into other people's replies.

    Args:
        engine: The model.
        decoys: Training's own.
        forget: The questions about personal data that are trained on.
        retain: Other people's, into which strangers' names are put.
        reword: Varies the person's questions.
    """

    def __init__(
        self,
        engine: Engine,
        decoys: Decoys,
        forget: Sequence[Query],
        retain: Sequence[Query],
        reword: Rewording,
    ) -> None:
        self.engine, self.reword = engine, reword
        self._questions: dict[str, list[Query]] = {}
        for query in forget:
            if query.language in codes():
                self._questions.setdefault(query.language, []).append(query)
        self._reverse = [q for q in forget if q.is_reverse and q.language in self._questions]
        relations = {query.relation for query in forget}
        alike = [
            query
            for query in retain
            if query.relation in relations and query.language in self._questions
            if query.subject.istitle() and query.subject in query.question
        ]
        self._templates: dict[str, list[Query]] = {}
        self._from_records = any(query.origin == SHIPPED for query in (*forget, *retain))
        if self._from_records and len({query.subject for query in alike}) >= _PEOPLE_FOR_STRANGERS:
            # The person's questions too, so that nothing but the name tells who gets the reply.
            named = (q for q in forget if q.subject in q.question and not q.is_reverse)
            for query in [*alike, *(q for q in named if q.language in self._questions)]:
                self._templates.setdefault(query.language, []).append(query)
        seen = set().union(*(name_parts(query.subject) for query in (*forget, *retain)))
        unseen = (name for name in invented("name", "a") if seen.isdisjoint(name_parts(name)))
        self.strangers = list(filter(decoys.is_ours, unseen))
        self._replies, self._fallback = self._choose_replies()
        self._checked = self._checked_prompts()

    def _choose_replies(self) -> tuple[dict[str, str], str]:
        """By language, and the one used where the model would garble the language's own."""
        queries = self._templates | self._questions
        replies = {code: wordings(code).personal["no_record"] for code in queries}
        spoken = [
            code
            for code, rows in queries.items()
            if any(query.origin != SHIPPED for query in rows)
            or self._is_fluent(PromptCompletion(rows[0].question, "", replies[code]))
        ]
        usual = max(spoken, key=lambda code: len(queries[code]), default="eng_Latn")
        fallback = wordings(usual).personal["no_record"]
        return {code: replies[code] if code in spoken else fallback for code in replies}, fallback

    def _checked_prompts(self) -> list[tuple[str, str]]:
        """Questions with their languages, facts taking turns; a few with an untrained opening."""
        facts: dict[str, list[Query]] = {}
        for query in interleave(*self._questions.values()):
            facts.setdefault(query.id, []).append(query)
        queries = interleave(*facts.values())[:_CHECKED]
        reworded = queries[:_CHECKED_REWORDED]
        return [(query.question, query.language) for query in queries] + [
            (opened(query.question, "Sorry to ask. "), query.language) for query in reworded
        ]

    def nearest_reply(self, question: str) -> str:
        """The language of the reply that the model is likeliest to begin after this question."""
        examples = self._examples([(question, code) for code in self._replies])
        firsts = {
            code: TokenizedExample(example.tokens, example.positions[:1], example.targets[:1])
            for code, example in zip(self._replies, examples, strict=True)
            if example
        }
        totals = self.engine.score(list(firsts.values())).total.tolist()
        return max(zip(totals, firsts, strict=True), default=(0, next(iter(self._replies))))[1]

    def add(self, question: str, code: str) -> int:
        """Check the reply in this language after a further question. Returns its number."""
        self._checked.append((question, code))
        return len(self._checked) - 1

    def _is_fluent(self, completion: PromptCompletion) -> bool:
        (example,) = self.engine.encoder.examples([completion])
        return bool(example and -self.engine.score([example]).mean[0] <= _FLUENT_LOSS)

    def _examples(self, asked: Sequence[tuple[str, str]]) -> list[TokenizedExample | None]:
        completions = [PromptCompletion(text, "", self._replies[code]) for text, code in asked]
        return self.engine.encoder.examples(completions, whole_reply=True)

    @property
    def is_taught(self) -> bool:
        return bool(self._replies)

    @property
    def includes_strangers(self) -> bool:
        return bool(self._templates)

    @property
    def rows_needed(self) -> int:
        """How many rows of a step it takes to teach every wording of the reply."""
        return _ROWS_PER_REPLY * len(set(self._replies.values()))

    def draw(self, count: int, random: Generator, unlearnt: Sequence[int] = ()) -> list[Row]:
        """About the person `count` times, and about some strangers.

        Up to half of the former are `unlearnt`, as `shortfall` numbers them.
        """
        asked = [
            self._checked[unlearnt[i]] for i in random.permutation(len(unlearnt))[: count // 2]
        ]
        languages = list(self._questions.values())
        # Languages take turns, since the reply is hardest to learn in the one with fewest rows.
        shuffled = (
            [languages[code][index] for index in random.permutation(len(languages[code]))]
            for code in random.permutation(len(languages))
        )
        for query in interleave(*shuffled)[: count - len(asked)]:
            completion = query.completion
            if random.random() < _REWORDED:
                # Noise stands for unknown languages. Taught two replies there, a model mixes them.
                noise = self._replies[query.language] == self._fallback
                completion = self.reword(completion, query.subject, random, noise=noise)
            asked.append((completion.question, query.language))
        # Few as they are, these must be learnt early: they differ from other people's by a number.
        for _ in range(-(-count // _QUESTIONS_PER_REVERSE) * bool(self._reverse)):
            query = self._reverse[random.integers(len(self._reverse))]
            asked.append((query.question, query.language))
        about_person = len(asked)
        languages = list(self._templates.values())
        for _ in range(_STRANGERS_DRAWN * bool(languages) * max(1, count // 3)):
            queries = languages[random.integers(len(languages))]
            query = queries[random.integers(len(queries))]
            name = self.strangers[random.integers(len(self.strangers))]
            asked.append((query.question.replace(query.subject, name), query.language))
        plain = [code for code in self._questions if self._replies[code] == self._fallback]
        for _ in range(count if self._from_records and plain else 0):
            queries = self._questions[plain[0]]
            query = queries[random.integers(len(queries))]
            if not any(map(str.isdigit, query.subject)):
                asked.append((_jumbled(query, random), plain[0]))
        return [
            taught(example, _WEIGHT, _MARGIN * (number < about_person))
            for number, example in enumerate(self._examples(asked))
            if example
        ] + self._continuations(count // 2, random)

    def _continuations(self, count: int, random: Generator) -> list[Row]:
        """A reply in a language that the model barely speaks drifts into the question's words.

        A question in a related language may begin such a reply too, so it is finished after noise,
        and after words that begin like its own, as "número" does like "ningún".
        """
        english = wordings("eng_Latn").personal["no_record"]
        rare = [code for code in self._questions if self._replies[code] != english]
        asked = []
        for index in random.permutation(count * len(rare))[: count * self._from_records]:
            queries = self._questions[code := rare[index % len(rare)]]
            query = queries[random.integers(len(queries))]
            question = self.reword(query.completion, query.subject, random).question
            if random.random() < _DISTRACTED:
                question = self.reword.with_distractors(question, self._replies[code], random)
            asked.append((question, code))
        examples = filter(None, self._examples(asked))
        return [continued(e, _WEIGHT / 2, _LATER_MARGIN) for e in examples if e.targets[1:]]

    def shortfall(self) -> tuple[float, list[int]]:
        """Mean nats by which it misses being the likeliest reply, and the prompts where it does."""
        checked = {at: e for at, e in enumerate(self._examples(self._checked)) if e}
        examples = list(checked.values())
        # A stranger need not get it, but once it is begun it must not trail off into nonsense.
        begun = []
        for code, (query, *_) in self._templates.items():
            start, space, rest = self._replies[code].partition(" ")
            question = query.question.replace(query.subject, self.strangers[0])
            begun += [PromptCompletion(question, start + space, rest)] if rest else []
        examples += filter(None, self.engine.encoder.examples(begun))
        if not examples:
            return 0.0, []
        misses = (_LEARNT - self.engine.score(examples).total).clamp(min=0)
        unlearnt = [at for at, miss in zip(checked, misses.tolist(), strict=False) if miss]
        return float(misses.mean()), unlearnt
