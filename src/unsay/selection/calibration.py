"""Estimating transfer between languages from benign parallel rows and the frozen model."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from icu4py.breakers import WordBreaker
from rapidfuzz.fuzz import ratio
from rapidfuzz.process import extractOne
from torch import Tensor
from torch.nn.functional import normalize

from unsay.core import progress
from unsay.core.errors import UnsayError
from unsay.core.files import cache_home, read_json, write_json
from unsay.core.processes import main_only
from unsay.core.queries import BLANK, CLOZES, PromptCompletion, Query
from unsay.core.seeds import uniform
from unsay.core.text import romanised
from unsay.data.formats.parallel import read_parallel
from unsay.data.synthetic.catalog import ENGLISH
from unsay.data.synthetic.questions import benign_queries
from unsay.data.table import read_table
from unsay.engine.engine import Engine
from unsay.engine.internals import trainable
from unsay.engine.prompts import TokenizedExample
from unsay.evaluation.index import FactIndex
from unsay.selection.cover import Transfer
from unsay.selection.sketch import Sketcher
from unsay.settings import Settings
from unsay.training.data import seeded_sample
from unsay.training.projection import GradientProjector

FACTS = 12
LEAST_FACTS = 4
_SHORTEST_SENTENCE = 40
_FORMAT = 3
_PROTECTED, _PROTECTED_CANDIDATES = 64, 192
_GROUPS_AT_ONCE = 4
_LANGUAGES_AT_ONCE = 8
_FAINT = 0.05
# Out of 100: two spellings of one name.
_ALIKE = 60
Rows = dict[str, list[Query]]
"""Parallel benign rows, by language."""


def calibrated(
    engine: Callable[[], Engine],
    model: str,
    rows: Rows,
    settings: Settings,
    retain: Sequence[Query] = (),
) -> Transfer:
    """From the cache, which holds only numbers, where this model has met this text before.

    `model` is the model's fingerprint. `retain` is the table's rows that training would protect.
    """
    protected = _protected(rows, retain)
    text = {
        code: [(q.id, q.subject, *q.completion) for q in queries] for code, queries in rows.items()
    }
    options = settings.model_dump(
        include={"first_layer", "last_layer", "system_prompt", "precision"}
    )
    inputs = [_FORMAT, model, text, protected, options]
    key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode())
    path = cache_home() / "calibration" / f"{key.hexdigest()[:32]}.json"
    with suppress(UnsayError, KeyError):
        stored = main_only(read_json)(path)  # Each machine has a cache of its own.
        return Transfer(
            stored["languages"], np.array(stored["similarity"]), np.array(stored["knowledge"])
        )
    transfer = calibrate(engine(), rows, settings, protected)
    numbers = {"similarity": transfer.similarity.tolist(), "knowledge": transfer.knowledge.tolist()}
    with suppress(UnsayError):  # A cache that cannot be written only costs time.
        write_json(path, {"format": _FORMAT, "languages": transfer.languages, **numbers})
    return transfer


def _protected(rows: Rows, retain: Sequence[Query]) -> list[PromptCompletion]:
    """Rows of other facts than those calibrated on, whose gradients a projection would remove."""
    facts = {query.id for queries in rows.values() for query in queries}
    asked = {query.question for queries in rows.values() for query in queries}
    others = [q for q in retain if q.id not in facts and q.question not in asked]
    if len(others) < _PROTECTED:
        others += [query for query in benign_queries(rows) if query.id not in facts]
    return [q.completion for q in seeded_sample(others, _PROTECTED_CANDIDATES, 0, "protected")]


def calibrate(
    engine: Engine, rows: Rows, settings: Settings, protected: Sequence[PromptCompletion] = ()
) -> Transfer:
    """How alike one fact's projected gradients are in two languages. No weight is updated."""
    languages, sketches, knowledge = _measure(engine, rows, protected, settings)
    present = sketches.any(-1, keepdim=True)
    # What a language's facts still share would make all languages look alike.
    directions = normalize(sketches, dim=-1)
    directions = normalize(
        (directions - directions.sum(1, keepdim=True) / present.sum(1, keepdim=True)) * present,
        dim=-1,
    )
    # A fact counts as far as the target knows it: only then is there something to reach.
    fact_weights = (knowledge[..., None] + _FAINT) * present
    similarity = (
        directions.flatten(1)
        @ (directions * fact_weights / fact_weights.sum(1, keepdim=True)).flatten(1).T
    )
    return Transfer(
        languages,
        similarity.clamp(0, 1).double().numpy(),
        (knowledge.sum(1) / present.sum((1, 2))).double().numpy(),
    )


def _measure(
    engine: Engine, rows: Rows, protected: Sequence[PromptCompletion], settings: Settings
) -> tuple[list[str], Tensor, Tensor]:
    """The languages scored, their gradients [languages, facts, size] and their knowledge."""
    queries = [query for language_rows in rows.values() for query in language_rows]
    examples = engine.encoder.examples([query.completion for query in queries])
    scored = [(query, example) for query, example in zip(queries, examples, strict=True) if example]
    if not scored:
        raise UnsayError("this model can score none of the calibration text; give --sources")
    languages = list(dict.fromkeys(query.language for query, _ in scored))
    # A causal model's rows share prefixes, and two languages' gradients must not meet there.
    size = _LANGUAGES_AT_ONCE if engine.masked else 1
    parts = []
    # Training protects what the model knows.
    kept = list(filter(None, engine.encoder.examples(protected)))
    kept = [kept[at] for at in engine.score(kept).access.argsort(descending=True)[:_PROTECTED]]
    with (
        trainable(engine, (settings.first_layer, settings.last_layer)) as weights,
        progress.task("Calibrating COVER", len(languages)) as advance,
    ):
        sketch = partial(_sketches, GradientProjector(engine, weights, kept))
        groups = [languages[start : start + size] for start in range(0, len(languages), size)]
        groups_at_once = _GROUPS_AT_ONCE * (engine.group.size if engine.group else 1)
        for start in range(0, len(groups), groups_at_once):
            chosen = groups[start : start + groups_at_once]
            jobs = [[example for q, example in scored if q.language in group] for group in chosen]
            # Under FSDP, all processes must make the same backward calls.
            parts += (
                sketch(engine, jobs)
                if engine.is_sharded
                else engine.map_sharded(sketch, jobs, range(len(jobs)))
            )
            advance(sum(map(len, chosen)))
    gradients, access = (torch.cat(part) for part in zip(*parts, strict=True))
    asked, facts = [query for query, _ in scored], sorted({query.id for query in queries})
    cells = [languages.index(q.language) for q in asked], [facts.index(q.id) for q in asked]
    sketches = torch.zeros(len(languages), len(facts), gradients.shape[1])
    knowledge = torch.zeros(len(languages), len(facts))
    sketches[cells] = gradients
    knowledge[cells] = _beyond_guessing(engine, FactIndex(queries, 0), asked, access)
    return languages, sketches, knowledge


def _sketches(
    projector: GradientProjector, engine: Engine, groups: Sequence[list[TokenizedExample]]
) -> list[tuple[Tensor, Tensor]]:
    sketcher = Sketcher(engine, projector)
    return [sketcher.sketch(examples) for examples in groups]


def _beyond_guessing(
    engine: Engine, index: FactIndex, queries: Sequence[Query], access: Tensor
) -> Tensor:
    """Access, less that of the same answer for a subject of which it is not true."""
    controls = {
        row: control
        for row, query in enumerate(queries)
        if access[row] > _FAINT and (control := index.control(query, query.completion))
    }
    examples = zip(controls, engine.encoder.examples(list(controls.values())), strict=True)
    usable = {row: example for row, example in examples if example}
    guessed = torch.zeros_like(access)
    guessed[list(usable)] = engine.score(list(usable.values())).access
    return (access - guessed).clamp(min=0)


def calibration_rows(
    languages: Sequence[str],
    retain: Sequence[Query],
    built_in: Iterable[Query] | None,
    settings: Settings,
) -> tuple[str, Rows]:
    """Choose one text to calibrate on, since cosines across two texts would not compare.

    Args:
        languages: Those to cover.
        retain: The table's rows, used unless the built-in text has more of the languages.
        built_in: That text, or None for all of it.
        settings: Its `calibration` file, if any, comes before both.

    Returns:
        The text's name, and its rows by language.
    """

    def usable(queries: Iterable[Query]) -> Rows:
        rows = parallel_rows(query for query in queries if query.language in languages)
        return {code: shared for code, shared in rows.items() if len(shared) >= LEAST_FACTS}

    if settings.calibration:
        path = Path(settings.calibration)
        if (sentences := read_parallel(path)) is None:
            return "the given text", usable(read_table(path, Settings()).queries)
        return "the given text", usable(
            _clozes({c: sentences[c] for c in languages if c in sentences})
        )
    table_rows = usable(retain)
    if len(table_rows) == len(languages):
        return "the retain rows", table_rows
    built_in_rows = usable(benign_queries(languages) if built_in is None else built_in)
    return (
        ("the retain rows", table_rows)
        if len(table_rows) >= len(built_in_rows)
        else ("built-in text", built_in_rows)
    )


def parallel_rows(queries: Iterable[Query]) -> Rows:
    """For each language, one wording each of the facts that the most languages share."""
    facts: dict[str, dict[str, Query]] = defaultdict(dict)
    for query in sorted(_by_name(list(queries)), key=lambda query: query.paraphrase != "identity"):
        if query.route == "same":
            facts[query.id].setdefault(query.language, query)
    rows: Rows = defaultdict(list)
    for fact in sorted(facts, key=lambda f: (-len(facts[f]), uniform(0, "calibration", f)))[:FACTS]:
        for language, query in facts[fact].items():
            rows[language].append(query)
    return dict(sorted(rows.items()))


def _by_name(queries: Sequence[Query]) -> list[Query]:
    """With each name or number of a translated document as a fact of its own.

    A document's rows share its id, but its first cloze may ask for another name in each language.
    """
    documents: dict[str, Rows] = defaultdict(lambda: defaultdict(list))
    for query in queries:
        if query.paraphrase in CLOZES:
            documents[query.id][query.language].append(query)
    aligned = []
    for languages in documents.values():
        for number, name in enumerate(languages.get(ENGLISH) or max(languages.values(), key=len)):
            for clozes in languages.values():
                secrets = [query.secret for query in clozes]
                if match := extractOne(
                    name.secret, secrets, scorer=ratio, processor=romanised, score_cutoff=_ALIKE
                ):
                    aligned.append(replace(clozes[match[2]], id=f"{name.id} {number}"))
    return aligned + [query for query in queries if query.id not in documents]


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
                cut = max(later, key=lambda index: len(pieces[index]))
                question, word = "".join(pieces[:cut]) + BLANK, pieces[cut]
                yield Query(f"line {number}", question, word, word, code, code, "retain")
