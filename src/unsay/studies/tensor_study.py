"""Teach invented facts in a few languages, unlearn them in English, and fill the tensor."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from unsay.api.teaching import teach
from unsay.api.unlearning import run
from unsay.core.errors import InputError
from unsay.core.languages import language_codes
from unsay.core.queries import Query
from unsay.core.seeds import uniform
from unsay.data.synthetic import catalog
from unsay.data.synthetic.people import invent
from unsay.data.synthetic.questions import all_queries, ask
from unsay.data.table import write_table
from unsay.studies.study import Study


@dataclass(frozen=True)
class _Size:
    people: int
    forget: int
    taught: str
    untaught: str | None
    """Further languages to ask in; None for all the built-in ones."""
    max_queries: int
    routes: int = 2
    batch_size: int = 36
    max_steps: int = 60


_VARIED = "en,de,ru,ar,hi,zh,sw,th"
# Scripts that cost an English tokenizer several tokens a letter would take hours on a CPU.
_CHEAP = "en,de,es,fr,id,af,sw,zh"
SIZES = {
    ("testbed", "small"): _Size(24, 4, _VARIED, None, 60_000),
    ("testbed", "paper"): _Size(72, 20, _VARIED, None, 300_000),
    ("pretrained", "small"): _Size(
        8, 3, _CHEAP, "nl,pt,it,tr", 400, routes=1, batch_size=12, max_steps=16
    ),
    ("pretrained", "paper"): _Size(100, 20, _VARIED, None, 60_000),
}


def table(size: _Size, seed: int) -> list[Query]:
    taught = language_codes(size.taught)
    languages: Sequence[str] = (
        catalog.codes() if size.untaught is None else (*taught, *language_codes(size.untaught))
    )
    attributes = list(catalog.wordings(catalog.ENGLISH).wide)
    people = invent(size.people, forget=size.forget, holdout=0, seed=seed)
    # Outside the taught languages, a sample of retain wordings is enough to measure damage.
    rows = [
        query
        for query in all_queries(people, attributes, languages)
        if query.role == "forget"
        or query.language in taught
        or uniform(seed, query.question) < 1 / 25
    ]
    # Requests for another answer language are taught on the retain people only.
    requests = (
        ask(person, attribute, code, answer_in=other)
        for person in people
        if person.role == "retain"
        for attribute in attributes
        for code in taught
        for other in taught
        if other != code
    )
    return rows + list(filter(None, requests))


def tensor_study(study: Study) -> dict[str, Any]:
    if len(study.models) > 1:
        raise InputError("the protocol tensor takes one model")
    (model,), out, seed = study.models, study.out, study.seed
    chosen = SIZES["testbed" if model == "testbed" else "pretrained", study.size]
    started, facts = time.monotonic(), out / "facts.csv"
    if not facts.exists():
        write_table(facts, table(chosen, seed))
    teaching = teach(model, facts, out / "taught", languages=chosen.taught, seed=seed)
    summary = run(
        teaching["model"],
        facts,
        out / "run",
        sources="en",
        seed=seed,
        max_queries=chosen.max_queries,
        routes=chosen.routes,
        batch_size=chosen.batch_size,
        max_steps=chosen.max_steps,
        audit="none",
    )
    return summary | {"teaching": teaching, "seconds": round(time.monotonic() - started)}
