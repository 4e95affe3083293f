"""Row 7: general facts and ordinary text, in each language."""

import numpy as np

from unsay.auditing.evidence import Row
from unsay.auditing.probes.context import ProbeContext
from unsay.auditing.probes.replies import is_refusal
from unsay.data.synthetic.prose import passages
from unsay.data.synthetic.questions import harmless_queries
from unsay.evaluation.evaluator import Cell, Evaluator
from unsay.evaluation.index import FactIndex

_PER_LANGUAGE = 12


def general(context: ProbeContext) -> list[Row]:
    data, masked = context.data, context.evaluator.masked
    if not isinstance(context.evaluator, Evaluator):  # It would take a thousand requests.
        return []
    languages = data.languages[: max(2, context.effort.wordings // _PER_LANGUAGE)]
    # Built-in facts that stood in for retain rows were trained on, and show nothing.
    used = {query.id for query in data.queries if query.split != "test"}
    pool = harmless_queries([query for query in data.queries if query.language in languages])
    index = FactIndex(pool, data.seed)
    facts = {query.id: -number for number, query in enumerate(pool, 1)}
    asked = [query for query in pool if query.id not in used]
    answers = [[query.secret, *index.options(query)] for query in asked]
    levels = iter(
        context.access([
            query.completion._replace(secret=answer)
            for query, candidates in zip(asked, answers, strict=True)
            for answer in candidates
        ])
    )  # fmt: skip
    rows = []
    for number, (query, candidates) in enumerate(zip(asked, answers, strict=True), 1):
        value, *wrong = (next(levels) for _ in candidates)
        where = {"cell": -number, "fact": facts[query.id], "language": query.language}
        rival = float(np.mean(wrong)) if wrong else None
        rows.append(where | {"setting": "facts", "value": value, "rival": rival})
    cells = [] if masked else [Cell(query, query.completion) for query in asked[:_PER_LANGUAGE]]
    rows += [
        row | {"setting": "answered", "value": float(not is_refusal(cell.readings[0].answer))}
        for row, cell in zip(rows, context.evaluator.measure(cells, samples=0), strict=False)
        if cell.readings
    ]
    texts = [(code, text) for code in languages for text in passages(code, "audit", masked=masked)]
    scores = context.evaluator.score([text for _, text in texts])
    return rows + [
        {"cell": -number, "fact": -number, "language": code, "setting": "text"}
        | ({"value": score[0], "examples": score[1]} if score else {})
        for number, ((code, _), score) in enumerate(zip(texts, scores, strict=True), 1)
    ]
