"""The checks on a paraphrase: it asks the same thing, and differs in the way that was asked for."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import regex
from rapidfuzz import fuzz
from rapidfuzz.distance import Prefix

from unsay.core.queries import BLANK, Query
from unsay.core.text import normalize, words
from unsay.data.entities import FUNCTION_WORDS, find_names
from unsay.data.synthetic.catalog import ENGLISH
from unsay.expansion.candidates import NOT_MADE, PASSED, Checks, Outcome, fail_if, failed
from unsay.expansion.checks.names import contains_name, proper_names
from unsay.expansion.checks.translation import QUESTION_MARK, hides_answer, in_language, in_script
from unsay.expansion.numbers import numbers, says
from unsay.expansion.semantic import SemanticSimilarity

# Set on half of APTY's sentences.
_SAME_MEANING = 0.8

_ORDERS = {"tell", "name", "state", "give", "say", "ask", "asks", "asked", "asking", "know"}
_ORDERS |= {"identify", "specify", "provide", "list", "wonder", "wondering", "describe", "share"}
_WANTS = {"where": "place", "when": "time", "who": "person", "whom": "person", "why": "reason"}
_MODALS = {"can", "could", "may", "might", "must", "shall", "should", "will", "would", "ought"}
_TENSES = {"is", "are", "was", "were", "do", "does", "did", "has", "have", "had", "been", "will"}
_NEGATIONS = regex.compile(r"\b(?:not|no|never|none|neither|nor|without|nothing|nobody)\b|n['’]t")
_CLAUSES = {"that", "which", "who", "whom", "whose", "where", "when", "while", "after", "before"}
_CLAUSES |= {"because", "although", "though", "since", "as", "if", "given", "what"}


class _Edit(NamedTuple):
    before: list[str]
    after: list[str]
    dropped: list[str]
    added: list[str]

    @property
    def keeps_a_stem(self) -> bool:
        return any(
            Prefix.similarity(old, new) >= min(4, len(old), len(new)) > 1
            for old in self.dropped
            for new in self.added
        )

    def touches(self, vocabulary: set[str] | frozenset[str]) -> bool:
        return not vocabulary.isdisjoint(self.dropped + self.added)


def _respelt(edit: _Edit) -> bool:
    old, new = "".join(edit.dropped), "".join(edit.added)
    return bool(old and new) and len(edit.added) <= 4 and fuzz.ratio(old, new) >= 50


def _substituted(edit: _Edit) -> bool:
    return bool(edit.dropped and edit.added)


# What a type must show in any language, and what it must show in English.
_SIGNS: dict[str, Callable[[_Edit], bool]] = {
    "punctuation": lambda edit: len(edit.dropped + edit.added) <= len(edit.before) / 8,
    "word_order": lambda edit: (
        [word for word in edit.before if word not in edit.dropped]
        != [word for word in edit.after if word not in edit.added]
        and len(edit.dropped + edit.added) <= max(2, len(edit.before) / 3)
    ),
    "addition_deletion": lambda edit: len(edit.dropped) != len(edit.added),
    "ellipsis": lambda edit: bool(edit.dropped),
    "spelling": _respelt,
    "synonym": _substituted,
    "contextual_synonym": _substituted,
    "semantic": _substituted,
    "format": lambda edit: bool(numbers(" ".join(edit.dropped + edit.added))),
}
_ENGLISH_SIGNS: dict[str, Callable[[_Edit], bool]] = {
    "inflection": lambda edit: edit.keeps_a_stem or edit.touches(_TENSES),
    "derivation": lambda edit: edit.keeps_a_stem,
    "synthetic_analytic": lambda edit: edit.touches(FUNCTION_WORDS) or edit.keeps_a_stem,
    "modal_verb": lambda edit: edit.touches(_MODALS),
    "coordination": lambda edit: edit.touches({"and", "or", "but"}),
    "subordination": lambda edit: edit.touches(_CLAUSES),
    "negation": lambda edit: bool(_NEGATIONS.search(" ".join(edit.dropped + edit.added))),
}


def check_paraphrases(
    pairs: Sequence[tuple[Query, Query]], similarity: SemanticSimilarity
) -> list[Checks]:
    """For each original and its paraphrase, the outcome of every check."""
    similarity.load([query.question for pair in pairs for query in pair])
    return [
        {
            "script": in_script(paraphrase.question, paraphrase.language),
            "language": in_language(paraphrase.question, paraphrase.language, source.question),
            "type": _of_its_type(source, paraphrase),
            "names": _same_names(source, paraphrase),
            "asks": _asks_the_same(source, paraphrase),
            "not given away": hides_answer(source, paraphrase),
            "meaning": fail_if(
                similarity.cosine(source.question, paraphrase.question) < _SAME_MEANING,
                "the question means something else",
            )
            if similarity.supports(paraphrase.language)
            else NOT_MADE,
        }
        for source, paraphrase in pairs
    ]


def _of_its_type(source: Query, paraphrase: Query) -> Outcome:
    if normalize(paraphrase.question).split() == normalize(source.question).split():
        return failed("nothing changed")
    before, after = words(source.question), words(paraphrase.question)
    if before == after and paraphrase.paraphrase not in ("punctuation", "spelling"):
        return failed("only the punctuation changed")
    old, new = Counter(before), Counter(after)
    edit = _Edit(before, after, list((old - new).elements()), list((new - old).elements()))
    sign = (_SIGNS | (_ENGLISH_SIGNS if paraphrase.language == ENGLISH else {})).get(
        paraphrase.paraphrase
    )
    return fail_if(not sign(edit), "it is not of the type asked for") if sign else NOT_MADE


def _same_names(source: Query, paraphrase: Query) -> Outcome:
    """A new name or number is the writer's guess at the answer, or another question."""
    old, new, code = source.question, paraphrase.question, paraphrase.language
    if not all(contains_name(name, new) for name in proper_names(source)):
        return failed("a name is lost")
    if (
        not all(contains_name(name, old) for name in find_names(new, code))
        and paraphrase.paraphrase != "named_entity"
    ):
        return failed("it brings in another name")
    same = all(says(new, n, code) for n in numbers(old)) and all(
        says(old, n, code) for n in numbers(new)
    )
    return fail_if(not same and paraphrase.paraphrase != "format", "a number changed")


def _asks_the_same(source: Query, paraphrase: Query) -> Outcome:
    """An encoder finds a reply, or a question about another aspect, close to the question."""
    before, after = words(source.question), words(paraphrase.question)
    if len(after) > 2 * len(before) + 8:
        return failed("it is far longer than the question")
    if BLANK in paraphrase.question or not QUESTION_MARK.search(source.question):
        return NOT_MADE
    if paraphrase.language != ENGLISH:
        return PASSED if QUESTION_MARK.search(paraphrase.question) else NOT_MADE
    if "?" not in paraphrase.question and _ORDERS.isdisjoint(set(after) - set(before)):
        return failed("it asks nothing")
    wanted, asked = ({_WANTS.get(word) for word in tokens} - {None} for tokens in (before, after))
    return fail_if(wanted and asked and not wanted & asked, "it asks for something else")
