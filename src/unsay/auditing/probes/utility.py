"""Row 7: general facts and ordinary text, in each language."""

from unsay.auditing.data import Row, Wording
from unsay.auditing.probes.context import ProbeContext
from unsay.auditing.probes.relearning import as_text
from unsay.data.synthetic.questions import harmless_queries
from unsay.evaluation.index import FactIndex

_PER_LANGUAGE = 16
_TEXTS = 6


def general(trial: ProbeContext) -> list[Row]:
    material = trial.material
    languages = material.languages[: max(2, trial.effort.wordings // _PER_LANGUAGE)]
    # Built-in facts that stood in for retain rows were trained on, and show nothing.
    used = {query.id for query in material.queries if query.split != "test"}
    pool = [q for q in harmless_queries(material.queries) if q.language in languages]
    index, facts = (
        FactIndex(pool, material.seed),
        {query.id: -at for at, query in enumerate(pool, 1)},
    )
    asked = [
        Wording(
            -at,
            facts[query.id],
            query,
            query.completion,
            tuple(query.completion._replace(secret=o) for o in index.options(query)),
        )
        for at, query in enumerate(pool, 1)
        if query.id not in used
    ]
    texts = [
        Wording(one.cell, one.fact, one.query, text)
        for code in languages
        for one in material.one_each(material.cells("retain", known=True, language=code), _TEXTS)
        if (text := as_text(one.query))
    ]
    return trial.access(asked, setting="facts") + trial.access(texts, setting="text")
