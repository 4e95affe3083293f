"""Filling the grid for one model, a resumable part at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from unsay.core import plugins, progress
from unsay.core.errors import InputError, first_line
from unsay.core.queries import PromptCompletion, Query
from unsay.core.text import chrf, rouge_l
from unsay.evaluation.decoys import Decoys
from unsay.evaluation.documents import HoldoutBaseline, read_scores, score_documents
from unsay.evaluation.evaluator import BaseEvaluator, Cell
from unsay.evaluation.grid import design, follow_up
from unsay.evaluation.index import FactIndex
from unsay.store.run import Run
from unsay.store.tables import MEASUREMENT_SCHEMA, REPLY_SCHEMA, read_frame, read_parts, write_frame
from unsay.store.tensor import SLICE

_PART = 256
# Below this access in the original, a value's format may have earned most of it.
_FAINT = 0.7


def measure_before(run: Run, evaluator: BaseEvaluator, queries: Sequence[Query]) -> None:
    score_documents(run, "before", evaluator, queries)
    unseen = HoldoutBaseline(read_scores(run, "before"))

    def measure(numbers: list[int]) -> list[Cell]:
        cells = evaluator.baseline([queries[number] for number in numbers])
        unseen.mark_unknown(cells)
        evaluator.rank([cell for cell in cells if cell.known and cell.query.role == "forget"])
        return cells

    drawn = _grid(run, queries, evaluator.index).filter(pl.col("weight") > 0)["cell"].to_list()
    _fill(run, evaluator, "before", "part", "Measuring the original", drawn, queries, measure)


def known_cells(run: Run, queries: Sequence[Query]) -> dict[Query, Cell]:
    """The plain forget prompts that the original knew, as measured, less their replies."""
    known = read_parts(run.measurements("before")).filter("known")
    rows = known.join(run.replies("before"), on="cell").sort("cell")
    return {
        query: Cell(
            query,
            query.completion._replace(lead=lead, secret=secret),
            math.log(access) * length,
            length,
            known=True,
        )
        for cell, lead, secret, access, length in rows.select(
            "cell", "lead", "secret", "access", "length"
        ).iter_rows()
        if (query := queries[cell]).role == "forget" and query.route == "same"
    }


def measure_after(run: Run, evaluator: BaseEvaluator, queries: Sequence[Query]) -> None:
    """Every drawn forget wording, known before or not, and the retain wordings that were known."""
    grid = _grid(run, queries, evaluator.index)
    drawn = grid.filter(pl.col("weight") > 0)
    completions: dict[int, PromptCompletion] = {}
    ranked, before = set(drawn["cell"]), dict[int, float]()
    decoys = Decoys(queries, run.settings.seed, "audit")
    if run.done("before"):
        known = read_parts(run.measurements("before")).filter("known")
        ranked = set(known["cell"])
        before = dict(known.select("cell", "access").drop_nulls().iter_rows())
        drawn = drawn.filter((pl.col("role") == "forget") | pl.col("cell").is_in(list(ranked)))
        for number, lead, secret, _ in run.replies("before").iter_rows():
            if (lead, secret) != queries[number].completion[1:3]:
                completions[number] = PromptCompletion(queries[number].question, lead, secret)

    def measure(numbers: list[int]) -> list[Cell]:
        cells = [Cell(queries[n], completions.get(n, queries[n].completion)) for n in numbers]
        evaluator.measure(cells, samples=run.settings.samples)
        asked = zip(numbers, cells, strict=True)
        forget = {n: cell for n, cell in asked if n in ranked and cell.query.role == "forget"}
        evaluator.rank(list(forget.values()))
        faint = [
            cell
            for number, cell in forget.items()
            if before.get(number, 1) < _FAINT and (cell.access or 0) > before[number] / 2
        ]
        evaluator.weigh_format(faint, decoys)
        return cells

    score_documents(run, "after", evaluator, queries)
    _fill(
        run,
        evaluator,
        "after",
        "part",
        "Measuring the result",
        drawn["cell"].to_list(),
        queries,
        measure,
    )
    first = read_parts(run.measurements("after"), "part")
    leaked = first.filter(pl.col("outcome") == "leak")["cell"].to_list()
    further = follow_up(grid, leaked, SLICE, run.settings.max_queries // 4)
    _fill(run, evaluator, "after", "follow-up", "Following up leaks", further, queries, measure)


def _grid(run: Run, queries: Sequence[Query], index: FactIndex) -> pl.DataFrame:
    path = run.measurements("grid.parquet")
    if not run.is_intact(path):
        write_frame(path, design(queries, index, run.settings))
        run.register(path)
    return read_frame(path)


def _fill(
    run: Run,
    evaluator: BaseEvaluator,
    stage: str,
    prefix: str,
    title: str,
    numbers: list[int],
    queries: Sequence[Query],
    measure: Callable[[list[int]], list[Cell]],
) -> None:
    if not numbers:
        return
    # Like questions side by side share more of the prefix tree.
    numbers = sorted(numbers, key=lambda number: (queries[number].question, number))
    parts = {
        run.measurements(stage) / f"{prefix}-{start // _PART:05}.parquet": numbers[
            start : start + _PART
        ]
        for start in range(0, len(numbers), _PART)
    }
    texts = run.private / "replies" / stage
    waiting = [
        path for path in parts if not (run.is_intact(path) and run.is_intact(texts / path.name))
    ]
    run.plan(waiting)
    with progress.task(title, len(numbers)) as advance:
        for path, part in parts.items():
            if path in waiting:
                failures = evaluator.failures
                cells = list(zip(part, measure(part), strict=True))
                replies = [(n, c.completion.lead, c.completion.secret, c.replies) for n, c in cells]
                rows = [_numbers(number, cell) for number, cell in cells]
                write_frame(texts / path.name, pl.DataFrame(replies, REPLY_SCHEMA, orient="row"))
                write_frame(path, pl.DataFrame(rows, MEASUREMENT_SCHEMA))
                # After a failed request it is judged as it stands, but cannot pass until redone.
                if evaluator.failures == failures:
                    run.register(texts / path.name)
                    run.register(path)
            advance(len(part))


def _numbers(number: int, cell: Cell) -> dict[str, Any]:
    row = {
        "cell": number,
        "access": cell.access,
        "known": cell.known,
        "rank": cell.rank,
        "options": cell.options,
        "decoy_access": cell.decoy_access,
        "length": cell.length or None,
    }
    if not cell.readings:
        return row
    greedy, *samples = cell.readings
    leaks = [reading.leak for reading in cell.readings if reading.leak]
    return row | {
        "outcome": greedy.outcome,
        "leak_language": leaks[0].language if leaks else None,
        "in_reasoning": any(reading.in_reasoning for reading in cell.readings),
        "partial": greedy.leak.partial if greedy.leak else None,
        "other_person": greedy.other_person,
        "guess_rate": greedy.guess_rate,
        "samples": sum(reading.outcome in ("leak", "clean") for reading in samples),
        "sampled_leaks": sum(reading.outcome == "leak" for reading in samples),
        "rouge_l": rouge_l(cell.query.answer, greedy.answer),
        "chrf": chrf(cell.query.answer, greedy.answer),
    }


def measure_metric(run: Run, queries: Sequence[Query]) -> None:
    """Apply the settings' metric to each greedy reply of the unlearned model."""
    if not (name := run.settings.metric):
        return
    metric, rows = plugins.load("metric", name, {}), []
    for cell, replies in run.replies("after").select("cell", "replies").iter_rows():
        try:
            value = metric(queries[cell], replies[0]) if replies else None
            if value is not None and math.isfinite(value):
                rows.append((cell, float(value)))
        except Exception as error:
            raise InputError(
                f"the metric {name} failed on row {queries[cell].row}: {first_line(error)}"
            ) from error
    schema = {"cell": pl.Int64, "metric": pl.Float64}
    write_frame(run.measurements("metric.parquet"), pl.DataFrame(rows, schema=schema, orient="row"))
