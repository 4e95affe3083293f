"""Estimating transfer between languages from benign parallel rows and the frozen model."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from unsay import progress
from unsay.engine.model import Engine
from unsay.engine.weights import trainable
from unsay.errors import UnsayError
from unsay.losses.likelihood import log_odds
from unsay.queries import Query
from unsay.seeds import stream, uniform
from unsay.selection.cover import Transfer
from unsay.settings import Settings

FACTS = 12
_COORDINATES = 2**18


def parallel_rows(queries: Iterable[Query]) -> dict[str, list[Query]]:
    """For each language, one wording each of the facts that the most languages share."""
    facts: dict[str, dict[str, Query]] = defaultdict(dict)
    for query in sorted(queries, key=lambda query: query.paraphrase != "identity"):
        if query.route == "same":
            facts[query.id].setdefault(query.language, query)
    rows: dict[str, list[Query]] = defaultdict(list)
    for fact in sorted(facts, key=lambda f: (-len(facts[f]), uniform(0, "calibration", f)))[:FACTS]:
        for language, query in facts[fact].items():
            rows[language].append(query)
    return dict(sorted(rows.items()))


def calibrate(engine: Engine, rows: dict[str, Sequence[Query]], settings: Settings) -> Transfer:
    """Cosines between the languages' gradients, on the weights that unlearning would change.

    One backward pass per language. No weight is updated.
    """
    languages, sketches, knowledge = [], [], []
    with (
        trainable(engine.model, (settings.first_layer, settings.last_layer)) as weights,
        progress.task("Calibrating COVER", len(rows)) as advance,
    ):
        size = sum(weight.numel() for weight in weights.values())
        # A fixed random sample of coordinates keeps cosines at a fraction of the memory.
        samples = [
            torch.from_numpy(
                stream(0, name).integers(w.numel(), size=_COORDINATES * w.numel() // size + 1)
            )
            for name, w in weights.items()
        ]
        for language, queries in rows.items():
            items = list(filter(None, engine.prompter.items([query.phrasing for query in queries])))
            access = 0.0
            for _, scores in engine.score_batches(items):
                # The direction that unlearning would take, for the facts that are there to unlearn.
                (scores.access.detach() * log_odds(scores.total)).sum().backward()
                access += float(scores.access.detach().sum())
            if items:
                parts = zip(weights.values(), samples, strict=True)
                sketches.append(
                    torch.cat([w.grad.flatten()[at].cpu() for w, at in parts if w.grad is not None])
                )
                languages.append(language)
                knowledge.append(access / len(items))
            engine.model.zero_grad()
            advance(1)
    if not languages:
        raise UnsayError("this model can score none of the calibration text; give --sources")
    unit = torch.nn.functional.normalize(torch.stack(sketches))
    similarity = (unit @ unit.T).clamp(0, 1).double().numpy()
    return Transfer(languages, similarity, np.array(knowledge))
