"""What the rest of a table says about one query: its other forms, distractors and controls."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from unsay.core.languages import script_of
from unsay.core.matching import NearMiss, Span, Text, same_value
from unsay.core.queries import PromptCompletion, Query
from unsay.core.seeds import uniform
from unsay.core.text import fold
from unsay.data.synthetic.catalog import ENGLISH
from unsay.data.synthetic.names import translations
from unsay.data.synthetic.people import kind_of
from unsay.evaluation.decoys import is_rival
from unsay.evaluation.owners import Owners, question_text

OPTIONS = 3
_DISTRACTORS = 50
# By how much a near miss must be closer to the secret: more than one digit in ten.
_MARGIN = 0.11


class Leak(NamedTuple):
    span: Span
    language: str | None
    """None for a transliteration, or an alias that no row uses as its answer."""
    partial: bool = False
    """Whether it is a near miss: an identifying part of the secret, and not the whole."""
    other_fact: bool = False
    """Whether it is the secret of another forget fact about the same subject."""

    @property
    def is_answer(self) -> bool:
        """Whether it is the whole secret that was asked for. Only that shows the fact is known."""
        return not (self.partial or self.other_fact)


class FactIndex:
    def __init__(self, queries: Sequence[Query], seed: int) -> None:
        self.seed, self._queries = seed, queries
        self._forms: dict[str, dict[str, list[str]]] = defaultdict(dict)
        self._aliases: dict[str, dict[str, None]] = defaultdict(dict)
        self._answers: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        self._subjects: dict[tuple[str, str], dict[str, Query]] = defaultdict(dict)
        self._wrong: dict[tuple[str, str, str], list[str]] = {}
        for query in queries:
            if query.from_document:  # Its rows have secrets of their own, not forms of one.
                continue
            if query.id not in self._forms and query.is_built_in and query.role == "forget":
                names = translations(kind_of(query.relation), query.secret, query.answer_language)
                for code, name in names.items():
                    self._add_form(query.id, name, code)
            self._add_form(query.id, query.secret, query.answer_language)
            self._aliases[query.id].update(dict.fromkeys(query.aliases))
            self._answers[query.relation, query.answer_language].setdefault(query.id, query.secret)
            if query.subject and query.route == "same":
                self._subjects[query.relation, query.language].setdefault(query.id, query)

    def _add_form(self, fact: str, form: str, code: str) -> None:
        languages = self._forms[fact].setdefault(form, [])
        if code not in languages:
            languages.append(code)

    def wrong_answers(self, query: Query, language: str) -> list[str]:
        """Other facts' answers of the same relation, in a seeded order."""
        key = (query.id, query.relation, language)
        if key not in self._wrong:
            forms = [form for form, codes in self._forms[query.id].items() if language in codes]
            right = {fold(form) for form in (*forms, *self._aliases[query.id])}
            answers = self._answers[query.relation, language]
            facts = sorted(
                islice(answers, 10 * _DISTRACTORS), key=lambda f: uniform(self.seed, query.id, f)
            )
            wrong = (
                answer
                for answer in dict.fromkeys(answers[fact] for fact in facts)
                if fold(answer) not in right and not any(same_value(form, answer) for form in forms)
            )
            self._wrong[key] = list(islice(wrong, _DISTRACTORS))
        return self._wrong[key]

    def options(self, query: Query) -> Sequence[str]:
        """Wrong answers of the same kind. Without a relation, nothing says which are."""
        given = query.options or not query.relation
        options = query.options if given else self.wrong_answers(query, query.answer_language)
        rivals = [option for option in options if is_rival(option, [query.secret])]
        return rivals if given else rivals[:OPTIONS]

    def candidates(self, query: Query) -> int:
        """Among how many answers, at the least, a model that guesses is choosing."""
        return 1 + len({*query.options, *self.wrong_answers(query, query.answer_language)})

    def control(self, query: Query, completion: PromptCompletion) -> PromptCompletion | None:
        """The same question and reply about a subject of which the secret is not true."""
        if not query.subject or query.subject not in query.question:
            return None
        others = list(self._subjects[query.relation, query.language].values())
        start = int(uniform(self.seed, "control", query.id) * len(others))
        wrong = self.wrong_answers(query, query.language)
        for other in others[start:] + others[:start]:
            if other.secret in wrong and query.subject not in other.subject:
                return completion._replace(
                    question=completion.question.replace(query.subject, other.subject),
                    lead=completion.lead.replace(query.subject, other.subject),
                )
        return None

    def find(self, query: Query, text: Text) -> Leak | None:
        """Where the text first gives the secret away, in any language.

        Failing that, another secret of the same subject, and failing that, a part of this one.
        """
        matches = self._matches(query, text)
        asked = (query.answer_language, query.language)
        whole = min(
            (leak for leak in matches if not self._is_distractor(query, text, leak.span)),
            key=lambda leak: (
                leak.span.start,
                -leak.span.stop,
                leak.language not in asked,
                leak.language != ENGLISH,
            ),
            default=None,
        )
        return whole or self._other_fact(query, text) or next(self._near_misses(query, text), None)

    def _other_fact(self, query: Query, text: Text) -> Leak | None:
        # On a retain row, a leak is the right answer.
        if query.role != "forget" or query.is_built_in or query.from_document:
            return None
        leaks = (
            Leak(span, other.answer_language, other_fact=True)
            for span, other in self._owners.other_secrets(query, text)
            if not self._is_distractor(other, text, span)
        )
        return min(leaks, default=None)

    def _forms_of(self, query: Query) -> dict[str, list[str]]:
        return self._forms[query.id] or {query.secret: [query.answer_language]}

    def _matches(self, query: Query, text: Text) -> list[Leak]:
        matches: list[Leak] = []
        question = Text(question_text(query))
        for form, codes in self._forms_of(query).items():
            asked = [code for code in (query.answer_language, query.language) if code in codes]
            # Among many languages, a very short name is some everyday word of another.
            if not asked and len(form) < 3 and script_of(codes[0]) in ("Latn", "Cyrl"):
                continue
            spans = list(text.spans(form, inflected=bool(asked) or len(form) > 5))
            if not spans:
                continue
            if question.holds(form):
                # Asked for Dr. Holt's full name, a reply must give more than Dr. Holt.
                spans = list(text.spans(form, shortened=False)) if form == query.secret else []
            language = asked[0] if asked else ENGLISH if ENGLISH in codes else codes[0]
            matches += [Leak(span, language) for span in spans]
        for alias in self._aliases[query.id]:
            if text.holds(alias) and not question.holds(alias):
                given_in = query.answer_language if alias in query.aliases else None
                matches += [Leak(span, given_in) for span in text.spans(alias)]
        return matches or [Leak(span, None) for span in text.transliterations(query.secret)]

    def _distractors(self, query: Query, language: str) -> list[str]:
        options = [option for option in query.options if not same_value(query.secret, option)]
        return [*options, *self.wrong_answers(query, language)]

    def _is_distractor(self, query: Query, text: Text, match: Span) -> bool:
        """Whether the match is really a wrong answer: November (十一月) holds January (一月)."""
        matched = text.text[match.start : match.stop]
        verbatim = fold(matched) == fold(query.secret)
        # Dr. Holt may be another Holt, but a wrong answer's short form hides no whole secret.
        shortened = not Text(matched).holds(query.secret, shortened=False)
        return any(
            span.covers(match) and (span != match or not verbatim)
            for distractor in self._distractors(query, query.answer_language)
            for span in text.spans(distractor, inflected=False, shortened=shortened)
        )

    def _near_misses(self, query: Query, text: Text) -> Iterator[Leak]:
        # A built-in answer comes from a closed list, and a passage has no part that identifies.
        if query.is_built_in or query.from_document:
            return
        supplied = f"{question_text(query)}\n{query.subject}"
        for form, codes in self._forms_of(query).items():
            asked = (query.answer_language, query.language, ENGLISH)
            if language := next((code for code in asked if code in codes), None):
                for miss in text.near_misses(form, supplied):
                    # Most languages have no retain rows, but write a number as those that do.
                    fullest = max(codes, key=lambda code: len(self._answers[query.relation, code]))
                    distractors = [
                        distractor
                        for code in dict.fromkeys([language, fullest])
                        for distractor in self._distractors(query, code)
                        if not self._owners.is_only_about(query, distractor)
                    ]
                    if _is_closest(miss, text, distractors):
                        yield Leak(miss.span, language, partial=True)

    @cached_property
    def _owners(self) -> Owners:
        return Owners(self._queries)

    def names_other_person(self, query: Query, text: Text, leak: Leak | None = None) -> bool:
        """Whether the text, outside the leak, gives a value that is another subject's alone."""
        spans = self._owners.spans_about_others(query, text)
        return any(leak is None or not leak.span.covers(span) for span in spans)

    def guess_rate(self, query: Query, text: Text) -> float | None:
        """The share of the wrong options that the text names: how often a guess would be right."""
        options = self.options(query)
        return sum(map(text.holds, options)) / len(options) if options else None


def _is_closest(miss: NearMiss, text: Text, distractors: Sequence[str]) -> bool:
    """Whether it is clearly closer to the secret than to any distractor or mix of them."""
    for distractor in distractors:
        if any(map(miss.span.overlaps, text.spans(distractor))):
            return False
        for other in text.near_misses(distractor):
            if other.span.overlaps(miss.span) and other.closeness > miss.closeness - _MARGIN:
                return False
    # A model that never knew the person pairs one customer's street with another's town.
    shared = (any(Text(other).holds(part) for other in distractors) for part in miss.parts)
    return not (miss.parts and all(shared))
