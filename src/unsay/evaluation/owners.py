"""Whose each value in a table is, to see a reply give away someone or something else."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from unsay.core.matching import Span, Text, clues, required_clues
from unsay.core.queries import Query, turns
from unsay.core.text import fold
from unsay.data.overlap import subject_names

_NUMBERED = re.compile(r"[\d@]")


def _key(value: str) -> str:
    return fold(value).strip(" .")


def question_text(query: Query) -> str:
    """All its turns without their roles, since "assistant" may be someone's job."""
    return "\n".join(text for _, text in turns(query.question))


class Owners:
    def __init__(self, queries: Sequence[Query]) -> None:
        self._subject_of: dict[str, str] = {}
        self._subjects: dict[str, set[str]] = defaultdict(set)
        self._values: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._held_out: set[str] = set()
        self._spellings: dict[str, set[str]] = defaultdict(set)
        self._forget: dict[tuple[str, str], Query] = {}
        for query in queries:
            if query.role == "holdout":
                self._held_out.add(_key(query.secret))
            # No model saw a holdout row, and the built-in harmless rows are about nobody.
            harmless = query.is_built_in and query.id.startswith("benign")
            if query.role == "holdout" or query.from_document or harmless:
                continue
            if not (subject := self._subject(query)):
                continue
            self._subjects[_key(query.secret)].add(subject)
            self._values.setdefault(_key(query.secret), query.secret)
            if query.subject:
                self._names.setdefault(_key(query.subject), query.subject)
                self._spellings[subject].add(query.subject)
            if query.role == "forget" and not query.is_built_in:
                self._forget.setdefault((subject, _key(query.secret)), query)

    def _subject(self, query: Query) -> str:
        """The same for all of a fact's rows, though their languages spell the name differently."""
        if not self._subject_of.get(query.id):
            names = subject_names(replace(query, question=question_text(query)))
            self._subject_of[query.id] = _key(" ".join(names[0])) if names else ""
        return self._subject_of[query.id]

    def is_only_about(self, query: Query, value: str) -> bool:
        """Whether the table has this value for the query's subject and for nobody else."""
        return self._subjects.get(_key(value)) == {self._subject(query)}

    @cached_property
    def _by_clue(self) -> dict[str, list[tuple[str, frozenset[str]]]]:
        """The values that may identify, and the subjects' names, under their rarest clue."""
        telling = {
            key: value
            for key, value in self._values.items()
            if len(self._subjects[key]) == 1 or _NUMBERED.search(key)
        }
        needs = {value: required_clues(value) for value in (self._names | telling).values()}
        counts = Counter(clue for needed in needs.values() for clue in needed)
        index: dict[str, list[tuple[str, frozenset[str]]]] = defaultdict(list)
        for value, needed in needs.items():
            index[min(needed, key=lambda clue: (counts[clue], clue), default="")].append(
                (value, needed)
            )
        return dict(index)

    def _candidates(self, text: Text) -> Iterator[str]:
        """The values whose clues the text has."""
        present = clues(text.text)
        for clue in ("", *present):
            yield from (value for value, needed in self._by_clue.get(clue, ()) if needed <= present)

    def spans_about_others(self, query: Query, text: Text) -> Iterator[Span]:
        """Where the text gives another subject's value or, asked for a subject, another's name."""
        subject, question = self._subject(query), Text(question_text(query))
        asks_for_name = _key(query.secret) in self._names
        for value in self._candidates(text):
            key = _key(value)
            subjects = self._subjects.get(key, set())
            if asks_for_name and key in self._names:
                others = key != _key(query.secret)
            else:
                others = len(subjects) == 1 and subject not in subjects
            if others and not question.holds(value):
                yield from text.spans(value, shortened=False)

    def other_secrets(self, query: Query, text: Text) -> Iterator[tuple[Span, Query]]:
        """Where the text gives an identifying secret of the subject's other forget facts."""
        subject = self._subject(query)
        for value in self._candidates(text):
            key = _key(value)
            other = self._forget.get((subject, key))
            if other and other.id != query.id and self._identifies(key):
                given = (question_text(query), subject, *self._spellings[subject])
                if not any(Text(words).holds(value) for words in given):
                    yield from ((span, other) for span in text.spans(value, shortened=False))

    def _identifies(self, key: str) -> bool:
        if key.isdecimal() and len(key) < 3:  # An age of 44 stands in any British phone number.
            return False
        unique = len(self._subjects[key]) == 1 and key not in self._held_out
        return unique or _NUMBERED.search(key) is not None
