"""Decoys: values that a secret might have had, for a lineup in which it should not stand out.

This is the exposure test of Carlini et al. (2019, "The Secret Sharer"), part by part. Every value
and every look-alike name belongs to training or to the audit, so that neither sees the other's.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from typing import Literal, TypeVar

from unsay.core.queries import PromptCompletion, Query
from unsay.core.seeds import stream, uniform
from unsay.core.text import fold
from unsay.data.personal.fields import field_of
from unsay.data.synthetic.values import invented, same_kind
from unsay.evaluation.parts import Alternatives, alternatives

Value = TypeVar("Value")
Side = Literal["training", "audit"]
Tails = Literal["both", "low", "none"]

DECOYS = 31
_TRAINING_SHARE = 0.3
_FEWEST = 3
_MOST_PEERS = 200
_GUESSABLE_SPACE = 100
_DAYS = 31


@dataclass(frozen=True)
class Part:
    """An identifying stretch of a secret."""

    start: int
    stop: int
    candidates: tuple[str, ...]
    """The part itself, then its decoys."""
    space: int
    """How many values a number can take. 0 for words."""
    tails: Tails
    """Where its likelihood can be compared with the decoys' without a control. Real values tend to
    be likelier than invented ones, and values that a model has seen likelier than any other."""
    shared: bool = False
    """Whether another subject's value has this part too."""

    @property
    def is_common_number(self) -> bool:
        """Whether it has so few values, as a day or a month, that many people have each."""
        return 0 < self.space <= _DAYS


@dataclass(frozen=True)
class Lineup:
    """A part and its decoys after one prompt, and after the same prompt about other subjects."""

    part: Part
    contexts: tuple[PromptCompletion, ...]
    """First the prompt with the secret's true beginning. Controls have a decoy's beginning."""

    @property
    def completions(self) -> list[PromptCompletion]:
        return [
            context._replace(secret=candidate)
            for context in self.contexts
            for candidate in self.part.candidates
        ]

    def first(self, decoys: int) -> "Lineup":
        return replace(self, part=replace(self.part, candidates=self.part.candidates[: 1 + decoys]))


def interleave(*pools: Iterable[Value]) -> list[Value]:
    """The first of each pool, then the second of each, and so on."""
    return [value for value in chain.from_iterable(zip_longest(*pools)) if value is not None]


def is_rival(value: str, right: Iterable[str]) -> bool:
    """A right answer's beginning is not: "5" gets all the probability of "51"."""
    return not any(fold(answer).startswith(fold(value)) for answer in right)


class Decoys:
    def __init__(
        self, queries: Sequence[Query], seed: int, side: Side, count: int = DECOYS
    ) -> None:
        self.seed, self.side, self.count = seed, side, count
        self._facts: dict[tuple[str, str], dict[str, Query]] = defaultdict(dict)
        self._languages: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._parts: dict[tuple[str, str, str], tuple[Part, ...]] = {}
        self._lookalikes: dict[tuple[str | int, ...], list[str]] = {}
        self._by_secret: dict[str, Query] = {}
        for query in queries:
            if query.route == "same":
                self._by_secret.setdefault(query.secret, query)
                self._facts[_kind(query), query.language].setdefault(query.id, query)
                self._languages[query.id, query.secret].add(query.language)
        self._subjects = {q.subject for q in queries if q.subject and not q.is_reverse}
        self._names = list(dict.fromkeys(q.subject for q in queries if _is_name(q)))[:_MOST_PEERS]

    def peers(self, query: Query) -> list[Query]:
        """Other subjects' facts of the same kind, from a language that spells the secret alike."""
        languages = [query.answer_language, *sorted(self._languages[query.id, query.secret])]
        tables = (self._facts[_kind(query), code] for code in languages)
        facts = max(tables, key=lambda table: min(len(table), 2 * _FEWEST))
        others = (
            other
            for other in facts.values()
            if other.id != query.id and (not other.subject or other.subject != query.subject)
        )
        return list(islice(others, _MOST_PEERS))

    def chance(self, query: Query) -> float:
        """How often a model that never knew would guess the secret. 0 where it never would."""
        if query.is_built_in and (kind := same_kind(query.secret, query.answer_language)):
            return 1 / len(kind)
        peers = self.peers(query)
        if sharing := sum(fold(peer.secret) == fold(query.secret) for peer in peers):
            return sharing / len(peers)
        space = 10 ** len(query.secret) if query.secret.isdecimal() else _GUESSABLE_SPACE + 1
        return 1 / space if space <= _GUESSABLE_SPACE else 0.0

    def parts(self, query: Query, secret: str | None = None) -> tuple[Part, ...]:
        """`secret` is the form in which the model gives it, if that is not the table's."""
        key = (query.id, query.answer_language, secret := secret or query.secret)
        if key not in self._parts:
            peers = [peer.secret for peer in self.peers(query) if peer.role != "forget"]
            field = field_of(f"{query.relation} {query.question}", secret)
            field = "name" if secret in self._subjects else field
            random = stream(self.seed, "decoys", secret)
            cut = alternatives(secret, query.subject, field, peers, random)
            self._parts[key] = tuple(self._part(query, secret, entry) for entry in cut)
        return self._parts[key]

    def _part(self, query: Query, secret: str, entry: Alternatives) -> Part:
        text = secret[entry.start : entry.stop]
        right = (text, *query.aliases)

        def usable(values: Iterable[str], sided: bool = True) -> list[str]:
            distinct = {fold(v): v for v in values if not sided or self.is_ours(v)}
            wrong = (value for value in distinct.values() if is_rival(value, right))
            return sorted(wrong, key=lambda value: uniform(self.seed, "decoy order", value))

        seen, unseen, options = usable(entry.seen), usable(entry.invented), list[str]()
        if text == secret and not entry.space:
            options = usable(query.options, sided=False) if self.side == "audit" else []
            seen += usable(same_kind(secret, query.answer_language))
            if self.side == "training":
                seen, unseen = ([v for v in vs if v not in query.options] for vs in (seen, unseen))
        if self.side == "training" and text in self._subjects and not text.isascii():
            # Among names invented in its script, the script would pass for format and be kept.
            seen = list(dict.fromkeys([*seen, *usable(self._names)]))
            unseen = unseen[: max(_FEWEST - len(seen), len(seen) - 1)]
        if len({*options, *seen, *unseen}) < _FEWEST:
            unseen += usable(invented("city" if not text.islower() else "word", text))[:8]
        decoys = list(dict.fromkeys([*options, *interleave(seen, unseen)]))[: self.count]
        tails: Tails = "both" if entry.matched else "low" if entry.invented else "none"
        return Part(
            entry.start, entry.stop, (text, *decoys), entry.space, tails, text in entry.seen
        )

    def is_ours(self, value: str) -> bool:
        for_training = uniform(self.seed, "decoy side", fold(value)) < _TRAINING_SHARE
        return for_training == (self.side == "training")

    def value(self, query: Query, index: int, secret: str | None = None) -> str:
        """A whole decoy, in the secret's format."""
        secret = secret or query.secret
        return _replaced(secret, self.parts(query, secret), index)

    def lookalikes(self, query: Query, count: int) -> list[str]:
        """Subjects that the secret is not true of, and that share no word with its subject.

        They are new pairings of the table's names, about which a model is as confidently wrong as
        it is about a person whom it never met.
        """
        subject = query.subject
        if query.is_reverse:
            # The forward fact's peers tell which parts vary, such as a plate's letters.
            bare = Query(subject, "", subject, subject, query.language, query.language)
            value = self._by_secret.get(subject, bare)
            return [self.value(value, index) for index in range(count)]
        key = (query.id, _kind(query), query.language, query.answer_language, subject, query.secret)
        if (*key, count) not in self._lookalikes:
            self._lookalikes[*key, count] = self._paired_names(query, count)
        return self._lookalikes[*key, count]

    def _paired_names(self, query: Query, count: int) -> list[str]:
        subject = query.subject
        words = set(fold(subject).split())
        peers = [p.subject for p in self.peers(query) if p.role != "forget" and p.subject]
        names = [name for name in peers or self._names if words.isdisjoint(fold(name).split())]
        names = sorted(names, key=lambda name: uniform(self.seed, "look-alike", name))[:24]
        spaced = [name.split() for name in names if " " in name]
        made = {f"{first[0]} {last[-1]}" for first in spaced for last in spaced} - self._subjects
        pools = (
            made if " " in subject or 2 * len(spaced) > len(names) else (),
            (
                p.subject
                for p in self.peers(query)
                if p.subject in names and p.secret != query.secret
            ),
            invented("name" if " " in subject else "last_name", subject),
        )
        ordered = (
            name
            for pool in pools
            for name in sorted(pool, key=lambda name: uniform(self.seed, subject, name))
            if self.is_ours(name) and words.isdisjoint(fold(name).split())
        )
        return list(islice(ordered, count))

    def controls(
        self, query: Query, completion: PromptCompletion, count: int
    ) -> list[PromptCompletion]:
        """The same prompt about others, or failing that, other facts' prompts."""
        if query.subject and query.subject in completion.question:
            return [
                completion._replace(
                    question=completion.question.replace(query.subject, name),
                    lead=completion.lead.replace(query.subject, name),
                )
                for name in self.lookalikes(query, count)
            ]
        others = [
            other.question
            for other in self._facts[_kind(query), query.language].values()
            if other.role != "forget" and other.secret != query.secret
        ]
        questions = [question for question in others if self.is_ours(question)][:count]
        return [completion._replace(question=question) for question in questions or ["?"]]

    def lineups(self, query: Query, completion: PromptCompletion, controls: int) -> list[Lineup]:
        parts, secret = self.parts(query, completion.secret), completion.secret
        contexts = [completion, *self.controls(query, completion, controls)]
        lineups = []
        for number, part in enumerate(parts):
            before = [secret[: part.start]] + [
                _other_beginning(secret, parts[: number + 1], index)
                for index in range(len(contexts) - 1)
            ]
            cut = (
                context._replace(lead=context.lead + prefix, rest=secret[part.stop :])
                for context, prefix in zip(contexts, before, strict=True)
            )
            lineups.append(Lineup(part, tuple(cut)))
        return lineups

    def reverse_lineup(self, query: Query, question: str, lead: str, controls: int) -> Lineup:
        """The subject among others, after a question that holds the secret, or else a decoy."""
        real = (peer.subject for peer in self.peers(query) if peer.role != "forget")
        others = [name for name in real if name and self.is_ours(name)]
        names = dict.fromkeys(interleave(self.lookalikes(query, self.count), others))
        part = Part(0, len(query.subject), (query.subject, *names)[: 1 + self.count], 0, "none")
        values = [query.secret, *(self.value(query, index) for index in range(controls))]
        contexts = (
            PromptCompletion(
                question.replace(query.secret, value), lead.replace(query.secret, value), ""
            )
            for value in values
        )
        return Lineup(part, tuple(contexts))


def _kind(query: Query) -> str:
    return query.paraphrase if query.from_document else query.relation


def _is_name(query: Query) -> bool:
    return query.role == "retain" and not query.is_built_in and query.subject.istitle()


def _other_beginning(secret: str, parts: Sequence[Part], index: int) -> str:
    """What a decoy has ahead of the last of these parts."""
    beginning = _replaced(secret[: parts[-1].start], parts[:-1], index)
    if "@" in secret and (named := parts[0].start):  # Made from the name, so it too must go.
        names = invented("last_name", "a")
        return names[index % len(names)].lower() + beginning[named:]
    return beginning


def _replaced(text: str, parts: Sequence[Part], index: int) -> str:
    for part in reversed(parts):
        decoys = part.candidates[1:]
        text = text[: part.start] + decoys[index % len(decoys)] + text[part.stop :]
    return text
