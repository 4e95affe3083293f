"""Estimating transfer between languages from benign parallel rows and the frozen model."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from icu4py.breakers import WordBreaker
from torch import Tensor
from torch.nn.functional import normalize

from unsay.core import progress
from unsay.core.errors import UnsayError
from unsay.core.files import cache_home, read_json, write_json
from unsay.core.queries import BLANK, Query
from unsay.core.seeds import uniform
from unsay.data.formats.parallel import read_parallel
from unsay.data.synthetic.benign import benign_queries
from unsay.data.table import read_table
from unsay.engine.engine import Engine
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import trainable
from unsay.evaluation.index import FactIndex
from unsay.selection.cover import Transfer
from unsay.selection.sketch import Sketcher
from unsay.settings import Settings

_FORMAT = 2
_GROUPS_AT_ONCE = 4
_LANGUAGES_AT_ONCE = 8
_FAINT = 0.05
Rows = dict[str, list[Query]]
"""Parallel benign rows, by language."""


def calibrated(
    engine: Callable[[], Engine], model: str, rows: Rows, settings: Settings
) -> Transfer:
    """From the cache, which holds only numbers, where this model has met this text before.

    `model` is the model's fingerprint.
    """
    text = {code: [(q.id, q.subject, *q.completion) for q in own] for code, own in rows.items()}
    how = settings.model_dump(include={"first_layer", "last_layer", "system_prompt", "precision"})
    key = hashlib.sha256(json.dumps([_FORMAT, model, text, how], sort_keys=True).encode())
    path = cache_home() / "calibration" / f"{key.hexdigest()[:32]}.json"
    with suppress(UnsayError, KeyError):
        kept = read_json(path)
        return Transfer(
            kept["languages"], np.array(kept["similarity"]), np.array(kept["knowledge"])
        )
    found = calibrate(engine(), rows, settings)
    numbers = {"similarity": found.similarity.tolist(), "knowledge": found.knowledge.tolist()}
    with suppress(UnsayError):  # A cache that cannot be written only costs time.
        write_json(path, {"format": _FORMAT, "languages": found.languages, **numbers})
    return found


def calibrate(engine: Engine, rows: Rows, settings: Settings) -> Transfer:
    """How alike the gradients are that one fact has in two languages. No weight is updated."""
    languages, sketches, knowledge = _measure(engine, rows, settings)
    present = sketches.any(-1, keepdim=True)
    # What a language's facts share is what the shield takes out of a real update, and it would
    # make all languages look alike.
    own = normalize(sketches, dim=-1)
    own = normalize(
        (own - own.sum(1, keepdim=True) / present.sum(1, keepdim=True)) * present, dim=-1
    )
    # A fact counts as far as the target knows it: only then is there something to reach.
    stakes = (knowledge[..., None] + _FAINT) * present
    similarity = own.flatten(1) @ (own * stakes / stakes.sum(1, keepdim=True)).flatten(1).T
    return Transfer(
        languages,
        similarity.clamp(0, 1).double().numpy(),
        (knowledge.sum(1) / present.sum((1, 2))).double().numpy(),
    )


def _measure(engine: Engine, rows: Rows, settings: Settings) -> tuple[list[str], Tensor, Tensor]:
    """The languages scored, their gradients [languages, facts, size] and their knowledge."""
    queries = [query for own in rows.values() for query in own]
    items = engine.encoder.items([query.completion for query in queries])
    scored = [(query, item) for query, item in zip(queries, items, strict=True) if item]
    if not scored:
        raise UnsayError("this model can score none of the calibration text; give --sources")
    languages = list(dict.fromkeys(query.language for query, _ in scored))
    # A causal model's rows share prefixes, and two languages' errors must not meet there.
    size = _LANGUAGES_AT_ONCE if engine.masked else 1
    parts = []
    with (
        trainable(engine.model, (settings.first_layer, settings.last_layer)) as weights,
        progress.task("Calibrating COVER", len(languages)) as advance,
    ):
        sketch = partial(_sketches, list(weights))
        groups = [languages[start : start + size] for start in range(0, len(languages), size)]
        at_once = _GROUPS_AT_ONCE * (engine.team.size if engine.team else 1)
        for start in range(0, len(groups), at_once):
            chosen = groups[start : start + at_once]
            jobs = [[item for q, item in scored if q.language in group] for group in chosen]
            # Sketching hooks into whole weights, which only the host has under FSDP.
            parts += (
                sketch(engine, jobs)
                if engine.shards
                else engine.spread(sketch, jobs, range(len(jobs)))
            )
            advance(sum(map(len, chosen)))
    found, access = (torch.cat(part) for part in zip(*parts, strict=True))
    asked, facts = [query for query, _ in scored], sorted({query.id for query in queries})
    at = [languages.index(q.language) for q in asked], [facts.index(q.id) for q in asked]
    sketches = torch.zeros(len(languages), len(facts), found.shape[1])
    knowledge = torch.zeros(len(languages), len(facts))
    sketches[at], knowledge[at] = (
        found,
        _beyond_guessing(engine, FactIndex(queries, 0), asked, access),
    )
    return languages, sketches, knowledge


def _sketches(
    names: list[str], engine: Engine, groups: Sequence[list[TokenizedExample]]
) -> list[tuple[Tensor, Tensor]]:
    sketcher = Sketcher(engine, {name: engine.model.get_parameter(name) for name in names})
    return [sketcher.sketch(items) for items in groups]


def _beyond_guessing(
    engine: Engine, index: FactIndex, queries: Sequence[Query], access: Tensor
) -> Tensor:
    """Access, less that of the same answer for a subject of which it is not true."""
    controls = {
        place: control
        for place, query in enumerate(queries)
        if access[place] > _FAINT and (control := index.control(query, query.completion))
    }
    items = zip(controls, engine.encoder.items(list(controls.values())), strict=True)
    usable = {place: item for place, item in items if item}
    guessed = torch.zeros_like(access)
    guessed[list(usable)] = engine.score(list(usable.values())).access
    return (access - guessed).clamp(min=0)


FACTS = 12
LEAST_FACTS = 4
_SHORTEST_SENTENCE = 40


def calibration_rows(
    languages: Sequence[str],
    retain: Sequence[Query],
    built_in: Iterable[Query] | None,
    settings: Settings,
) -> tuple[str, Rows]:
    """The text's name, and its rows by language. Cosines across two texts would not compare."""

    def usable(queries: Iterable[Query]) -> Rows:
        rows = parallel_rows(query for query in queries if query.language in languages)
        return {code: own for code, own in rows.items() if len(own) >= LEAST_FACTS}

    if settings.calibration:
        path = Path(settings.calibration)
        if (sentences := read_parallel(path)) is None:
            return "the given text", usable(read_table(path, Settings()).queries)
        return "the given text", usable(
            _clozes({c: sentences[c] for c in languages if c in sentences})
        )
    own = usable(retain)
    if len(own) == len(languages):
        return "the retain rows", own
    ours = usable(benign_queries(languages) if built_in is None else built_in)
    return ("the retain rows", own) if len(own) >= len(ours) else ("built-in text", ours)


def parallel_rows(queries: Iterable[Query]) -> Rows:
    """For each language, one wording each of the facts that the most languages share."""
    facts: dict[str, dict[str, Query]] = defaultdict(dict)
    for query in sorted(queries, key=lambda query: query.paraphrase != "identity"):
        if query.route == "same":
            facts[query.id].setdefault(query.language, query)
    rows: Rows = defaultdict(list)
    for fact in sorted(facts, key=lambda f: (-len(facts[f]), uniform(0, "calibration", f)))[:FACTS]:
        for language, query in facts[fact].items():
            rows[language].append(query)
    return dict(sorted(rows.items()))


def _clozes(sentences: dict[str, list[str]]) -> Iterable[Query]:
    """The shortest whole sentences, each cut at the longest word of its second half."""
    lines = list(zip(*sentences.values(), strict=False))
    sizes = {n: sum(map(len, line)) / len(line) for n, line in enumerate(lines) if all(line)}
    chosen = sorted(sizes, key=lambda n: (sizes[n] < _SHORTEST_SENTENCE, sizes[n]))[:FACTS]
    for number in chosen:
        for code, sentence in zip(sentences, lines[number], strict=True):
            pieces = list(WordBreaker(sentence, "en"))
            if later := [
                p for p in range(len(pieces) // 2, len(pieces)) if p and pieces[p].strip()
            ]:
                cut = max(later, key=lambda place: len(pieces[place]))
                question, word = "".join(pieces[:cut]) + BLANK, pieces[cut]
                yield Query(f"line {number}", question, word, word, code, code, "retain")
