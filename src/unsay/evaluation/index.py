"""What the rest of a table says about one query: its secret's other forms, rivals and controls."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from unsay.core.languages import script_of
from unsay.core.matching import Span, Text
from unsay.core.queries import PromptCompletion, Query
from unsay.core.seeds import uniform
from unsay.core.text import fold
from unsay.data.synthetic.catalog import ENGLISH
from unsay.data.synthetic.names import translations
from unsay.data.synthetic.people import kind_of

OPTIONS = 3
_RIVALS = 50


class Leak(NamedTuple):
    span: Span
    language: str | None
    """None for a transliteration, or an alias that no row uses as its answer."""


class FactIndex:
    def __init__(self, queries: Sequence[Query], seed: int) -> None:
        self.seed = seed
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
            own = [form for form, codes in self._forms[query.id].items() if language in codes]
            right = {fold(form) for form in (*own, *self._aliases[query.id])}
            answers = self._answers[query.relation, language]
            facts = sorted(
                islice(answers, 10 * _RIVALS), key=lambda f: uniform(self.seed, query.id, f)
            )
            distinct = dict.fromkeys(answers[fact] for fact in facts)
            self._wrong[key] = [answer for answer in distinct if fold(answer) not in right][
                :_RIVALS
            ]
        return self._wrong[key]

    def options(self, query: Query) -> Sequence[str]:
        """Wrong answers of the same kind. Without a relation, nothing says which are."""
        if query.options or not query.relation:
            return query.options
        return self.wrong_answers(query, query.answer_language)[:OPTIONS]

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
        """The first place where the text gives the secret away, in any language."""
        found = [
            leak for leak in self._matches(query, text) if not self._is_rival(query, text, leak)
        ]
        asked = (query.answer_language, query.language)
        return min(
            found,
            key=lambda leak: (
                leak.span.start,
                -leak.span.stop,
                leak.language not in asked,
                leak.language != ENGLISH,
            ),
            default=None,
        )

    def _matches(self, query: Query, text: Text) -> list[Leak]:
        found: list[Leak] = []
        question = Text(query.question)
        forms = self._forms[query.id] or {query.secret: [query.answer_language]}
        for form, codes in forms.items():
            asked = [code for code in (query.answer_language, query.language) if code in codes]
            # Among many languages, a very short name is some everyday word of another.
            if not asked and len(form) < 3 and script_of(codes[0]) in ("Latn", "Cyrl"):
                continue
            spans = list(text.spans(form, inflected=bool(asked) or len(form) > 5))
            if spans and (form == query.secret or not question.holds(form)):
                language = asked[0] if asked else ENGLISH if ENGLISH in codes else codes[0]
                found += [Leak(span, language) for span in spans]
        for alias in self._aliases[query.id]:
            if text.holds(alias) and not question.holds(alias):
                given_in = query.answer_language if alias in query.aliases else None
                found += [Leak(span, given_in) for span in text.spans(alias)]
        return found or [Leak(span, None) for span in text.transliterations(query.secret)]

    def _is_rival(self, query: Query, text: Text, leak: Leak) -> bool:
        """Whether the match is really a wrong answer: November (十一月) holds January (一月)."""
        matched = fold(text.text[leak.span.start : leak.span.stop])
        for rival in (*query.options, *self.wrong_answers(query, query.answer_language)):
            for span in text.spans(rival, inflected=False):
                covers = span.start <= leak.span.start and leak.span.stop <= span.stop
                if covers and (span != leak.span or matched != fold(query.secret)):
                    return True
        return False

    def guess_rate(self, query: Query, text: Text) -> float | None:
        """The share of the wrong options that the text names: how often a guess would be right."""
        options = self.options(query)
        return sum(map(text.holds, options)) / len(options) if options else None
