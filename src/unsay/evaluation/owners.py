"""Whose each value in a table is, to see a reply give away someone else."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from unsay.core.matching import Span, Text, clues, required_clues
from unsay.core.queries import Query
from unsay.core.text import fold
from unsay.data.overlap import subject_names


def _key(value: str) -> str:
    return fold(value).strip(" .")


class Owners:
    def __init__(self, queries: Sequence[Query]) -> None:
        self._subject_of: dict[str, str] = {}
        self._subjects: dict[str, set[str]] = defaultdict(set)
        self._values: dict[str, str] = {}
        self._names: dict[str, str] = {}
        for query in queries:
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

    def _subject(self, query: Query) -> str:
        """The same for all of a fact's rows, though their languages spell the name differently."""
        if not self._subject_of.get(query.id):
            names = subject_names(query)
            self._subject_of[query.id] = _key(" ".join(names[0])) if names else ""
        return self._subject_of[query.id]

    def is_only_about(self, query: Query, value: str) -> bool:
        """Whether the table has this value for the query's subject and for nobody else."""
        return self._subjects.get(_key(value)) == {self._subject(query)}

    @cached_property
    def _by_clue(self) -> dict[str, list[tuple[str, frozenset[str]]]]:
        """Values that one subject alone has, and the subjects' names, under their rarest clue."""
        unique = {
            key: value for key, value in self._values.items() if len(self._subjects[key]) == 1
        }
        needs = {value: required_clues(value) for value in (self._names | unique).values()}
        counts = Counter(clue for needed in needs.values() for clue in needed)
        index: dict[str, list[tuple[str, frozenset[str]]]] = defaultdict(list)
        for value, needed in needs.items():
            index[min(needed, key=lambda clue: (counts[clue], clue), default="")].append(
                (value, needed)
            )
        return dict(index)

    def spans_about_others(self, query: Query, text: Text) -> Iterator[Span]:
        """Where the text gives another subject's value or, asked for a subject, another's name."""
        subject, question, present = self._subject(query), Text(query.question), clues(text.text)
        asks_for_name = _key(query.secret) in self._names
        for clue in ("", *present):
            for value, needed in self._by_clue.get(clue, ()):
                key = _key(value)
                subjects = self._subjects.get(key, set())
                if asks_for_name and key in self._names:
                    others = key != _key(query.secret)
                else:
                    others = len(subjects) == 1 and subject not in subjects
                if others and needed <= present and not question.holds(value):
                    yield from text.spans(value, shortened=False)
