"""Never-seen controls: a fact's question about an invented subject, with an invented answer.

They show what a model says of anyone, and their answers serve as wrong options.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import islice

import regex
from babel.dates import format_date

from unsay.core.matching import Text, leaks
from unsay.core.queries import Query
from unsay.core.seeds import stream
from unsay.core.text import words
from unsay.data.synthetic.names import VALUES
from unsay.data.synthetic.people import invent
from unsay.expansion.candidates import Candidate, fail_if
from unsay.expansion.checks.translation import in_script
from unsay.expansion.cldr import Thing, locale_of, names_in, thing_named
from unsay.expansion.models import TextGenerator
from unsay.expansion.numbers import date_named, number_named, spelt
from unsay.expansion.prompts import CONTROLS, controls_prompt, list_items
from unsay.expansion.retain import one_per_relation

_TRIES = 12
_DIGITS = regex.compile("[0-9]+")


def control_sources(queries: Sequence[Query]) -> list[Query]:
    """A fact of each relation whose question has a subject to replace."""
    facts = one_per_relation(queries)
    return [q for q in facts if q.subject and q.subject in q.question and not q.is_sentence]


def distractors(query: Query, seed: int) -> Iterator[str]:
    """Answers of the same kind, where a rule can tell the kind."""
    secret, code, random = query.secret, query.language, stream(seed, "controls", query.id)
    if thing := thing_named(secret, code):
        table = names_in(code)
        keys = VALUES.get(thing.kind) or [key for kind, key in table if kind == thing.kind]
        yield from filter(None, (table.get(Thing(thing.kind, k)) for k in random.permutation(keys)))
    elif (day := date_named(secret)) and (locale := locale_of(code)) and 100 < day.year < 9000:
        for _ in range(_TRIES):
            other = day + timedelta(int(random.integers(-3000, 3000)))
            in_words = regex.search(r"\p{L}", secret)
            yield format_date(other, "long", locale) if in_words else other.isoformat()
    elif (count := number_named(secret, code)) is not None:
        nearby = random.permutation(range(max(2, count - 5), count + 6))
        yield from filter(None, (spelt(int(number), code) for number in nearby))
    elif len(regex.findall(r"\p{L}", secret)) <= len(regex.findall("[0-9]", secret)) > 0:

        def changed(run: regex.Match[str]) -> str:
            if 1900 <= (number := int(run[0][:9])) <= 2100:  # A year stays a plausible one.
                return str(number - int(random.integers(1, 20)))
            kept = run[0][:-2] if len(run[0]) > 2 else run[0][:-1]
            return kept + "".join(map(str, random.integers(1, 10, len(run[0]) - len(kept))))

        yield from (_DIGITS.sub(changed, secret) for _ in range(_TRIES))


def make_controls(
    queries: Sequence[Query], writer: TextGenerator | None, seed: int
) -> list[Candidate]:
    """Holdout rows for each relation: by rule where one applies, else from the `writer`."""
    facts = control_sources(queries)
    answers = {fact: list(dict.fromkeys(distractors(fact, seed))) for fact in facts}
    origins = dict.fromkeys(facts, "control made by rule")
    if writer:
        lacking = [fact for fact in facts if not answers[fact]]
        replies = writer.write("Writing controls", list(map(controls_prompt, lacking)))
        for fact, reply in zip(lacking, replies, strict=True):
            answers[fact] = [
                line.rstrip(".") for line in list_items(reply)[:CONTROLS] if line.strip(".")
            ]
            origins[fact] = f"control written by {writer.label}"
    # Not the people of `unsay world`, which a model may have been taught.
    people = invent(CONTROLS, forget=0, holdout=0, seed=int(stream(seed, "people").integers(2**31)))
    items: list[Candidate] = []
    for fact in facts:
        wrong = (answer for answer in answers[fact] if not _is_right(answer, fact))
        for person, answer in zip(people, islice(wrong, CONTROLS), strict=False):
            name = person.name if " " in fact.subject else person.family
            control = replace(
                fact,
                id=f"control {person.number + 1} of {fact.id}",
                question=fact.question.replace(fact.subject, name),
                answer=answer,
                secret=answer,
                role="holdout",
                split="test",
                subject=name,
                aliases=(),
                options=(),
                origin=origins[fact],
            )
            too_long = len(words(answer)) > 2 * len(words(fact.secret)) + 1
            odd = too_long or "?" in answer or ":" in answer
            checks = {
                "form": fail_if(odd and ":" not in fact.secret, "it is unlike the answer"),
                "not given away": fail_if(leaks(control.question, answer), "the question holds it"),
            }
            if in_script(fact.secret, fact.language).state == "passed":
                checks["script"] = in_script(answer, fact.language)
            items.append(Candidate("control", fact, control, checks))
    return items


def _is_right(answer: str, fact: Query) -> bool:
    return leaks(answer, fact.secret, fact.aliases) or Text(fact.secret).holds(answer)
