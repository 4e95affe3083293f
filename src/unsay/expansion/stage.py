"""The `prepare` stage: from a facts table to every prompt of a run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NotRequired, cast, get_args

from unsay.core.errors import InputError
from unsay.core.languages import language_name
from unsay.core.processes import main_only
from unsay.core.progress import warn
from unsay.core.queries import ADDED, Query, Role, query_languages
from unsay.data.documents.read import read_documents
from unsay.data.screening import SENTENCE_NOTE, screen
from unsay.data.splits import assign_splits
from unsay.data.synthetic.questions import BENIGN_ORIGIN, harmless_queries
from unsay.data.synthetic.routes import added_routes
from unsay.data.table import Table, read_table
from unsay.expansion.builder import (
    LEAST_RETAIN_FACTS,
    Builder,
    ExpansionEstimate,
    estimate_calls,
    lacks_retain,
)
from unsay.expansion.candidates import Counts, counts, untested_languages, write_items
from unsay.expansion.extract import Sentence, sentences_of
from unsay.expansion.models import load_generators, model_specs
from unsay.expansion.retain import model_answers
from unsay.expansion.review import ReviewOutcome, ReviewSheet
from unsay.expansion.translate import translation_jobs
from unsay.settings import Settings
from unsay.store.run import Run

if TYPE_CHECKING:
    from unsay.engine.engine import Engine

# A table this large was built by a program, and is no sheet that lacks its subjects and aliases.
_LARGEST_SHEET = 5000
REVIEW_SHEET, _VERDICTS = "review.csv", "review.json"
_FEW_RETAIN_NOTE = (
    f"The table has fewer than {LEAST_RETAIN_FACTS} retain facts, so built-in general facts stand "
    "in. Damage to facts like yours is not measured: add rows with role retain."
)


class BuildResult(Counts):
    untested: dict[str, str]
    review: NotRequired[ReviewOutcome]


def prepare_table(path: Path, settings: Settings) -> Table:
    """Read, screen and split a request, without a model.

    Args:
        path: A facts table, documents, or a folder of either.
        settings: The run's. A writer or translator that cannot be used is refused here.

    Returns:
        Its rows, then built-in retain rows if it has too few, then the added routes.
    """
    model_specs(settings)
    table = screen(read_table(path, settings))
    if not any(query.role == "forget" for query in table.queries):
        raise InputError(
            " ".join([f"{path} has no usable row whose role is forget.", *table.notes])
        )
    return completed(table, settings)


def completed(table: Table, settings: Settings, languages: Sequence[str] = ()) -> Table:
    """Split, with built-in retain rows if it has too few, and routes. Default: all languages."""
    queries, notes = list(table.queries), list(table.notes)

    def chosen(rows: list[Query]) -> list[Query]:
        return [row for row in rows if not languages or row.language in languages]

    if lacks_retain(queries):
        benign = enumerate(harmless_queries(chosen(queries)), max(q.row for q in queries) + 1)
        queries += [replace(query, row=row) for row, query in benign]
        notes.append(_FEW_RETAIN_NOTE)
    queries = assign_splits(queries, settings.seed)
    routes = added_routes(chosen(queries), settings.routes, settings.seed)
    return replace(table, queries=queries + routes, notes=notes)


def _request_rows(table: Table) -> list[Query]:
    return [query for query in table.queries if query.origin not in (ADDED, BENIGN_ORIGIN)]


def _needs_building(table: Table, settings: Settings) -> bool:
    """A table that has its own retain facts is taken as complete, unless more is asked for."""
    if table.details:
        return False
    if settings.can_translate or settings.translate_to or settings.find_secrets:
        return True
    return len(table.queries) <= _LARGEST_SHEET and lacks_retain(_request_rows(table))


def _sentences_to_read(path: Path, table: Table, settings: Settings) -> list[Sentence]:
    """The sentences from which a writer extracts facts."""
    if not (settings.writer and table.queries[0].from_document):
        return []
    return sentences_of(read_documents(path, settings).documents, settings.passages)


def estimate_expansion(path: Path, table: Table, settings: Settings) -> ExpansionEstimate:
    """The model calls and the rows to expect for the `table` read from `path`. Loads no model."""
    if not settings.can_translate:
        return ExpansionEstimate({}, 0, table.queries)
    estimate = estimate_calls(
        _request_rows(table), _sentences_to_read(path, table, settings), settings
    )
    return estimate._replace(queries=_with_benign_and_routes(estimate.queries, table, settings))


def _with_benign_and_routes(
    built: Sequence[Query], table: Table, settings: Settings
) -> list[Query]:
    """The built rows, with the benign retain rows and routes in all of their languages."""
    queries = list(built)
    if lacks_retain(_request_rows(table)):
        splits = {query.id: query.split for query in table.queries if query.origin == BENIGN_ORIGIN}
        benign = enumerate(harmless_queries(queries), max(query.row for query in queries) + 1)
        queries += assign_splits(
            [replace(query, row=row, split=splits.get(query.id)) for row, query in benign],
            settings.seed,
        )
    return queries + added_routes(queries, settings.routes, settings.seed)


def store_queries(run: Run, table: Table) -> None:
    """Expand the table from `prepare_table` and write it to the run, unless that is done."""
    if not run.done("prepare"):
        _prepare(run, table, ReviewSheet())


def _prepare(run: Run, table: Table, sheet: ReviewSheet) -> None:
    with run.stage("prepare") as result:
        queries, notes, built = table.queries, table.notes, None
        if _needs_building(table, run.settings):
            queries, notes, built = _build(run, table, sheet)
        run.note(*notes)
        run.write_queries(queries)
        result["languages"], result["wordings"] = query_languages(queries), len(queries)
        result["facts"] = {
            role: len({query.id for query in queries if query.role == role})
            for role in get_args(Role)
        }
        if table.left_out_facts:
            result["left_out_facts"] = table.left_out_facts
        result |= table.details
        result |= built or {}


def _build(
    run: Run, table: Table, sheet: ReviewSheet
) -> tuple[list[Query], list[str], BuildResult]:
    settings, path = run.settings, Path(run.record.inputs["facts"].name)
    for note in estimate_expansion(path, table, settings).notes:
        warn(note)
    with load_generators(run) as models:
        builder = Builder(_request_rows(table), models, settings, sheet.verdicts)
        builder.expand(_sentences_to_read(path, table, settings))
    items, queries = builder.items, _with_benign_and_routes(builder.queries, table, settings)
    run.private.mkdir(mode=0o700, exist_ok=True)
    write_items(run.private / "items.jsonl", items)
    if not sheet.issued:
        sheet.issue(items, run.private / REVIEW_SHEET, settings.seed)
    sheet.save(run.private / _VERDICTS)
    built = cast("BuildResult", counts(items))
    built["untested"] = untested_languages(queries, items, settings)
    if sheet.verdicts:
        built["review"] = sheet.outcome()
    return queries, _notes(table, builder, built), built


def _notes(table: Table, builder: Builder, built: BuildResult) -> list[str]:
    """The table's notes, less what building has made untrue."""
    notes = table.notes
    if "secret" in built["made"]:
        narrowed = builder.queries[: len(_request_rows(table))]
        notes = [note for note in notes if not note.startswith(SENTENCE_NOTE)]
        notes += screen(replace(table, queries=narrowed, notes=[])).notes
    if built["made"].get("neighbour", 0) >= LEAST_RETAIN_FACTS:
        notes = [note for note in notes if note != _FEW_RETAIN_NOTE]
        notes += ["The retain facts are built-in ones, and a writer's, which nobody has verified."]
    return notes + [f"{language_name(code)}: {gap}." for code, gap in built["untested"].items()]


def after_selection(run: Run, original: Callable[[], "Engine"]) -> None:
    """Add what only the chosen sources need: their training wordings, and rows to retain.

    `original` loads the model, and is called only if the table has too few retain facts.
    """
    prepared, settings = run.result("prepare"), run.settings
    # Measurements name a wording by its position in the file, so from then on it is fixed.
    if "made" not in prepared or run.done("complete") or "before" in run.record.stages:
        return
    queries = run.read_queries()[: prepared["wordings"]]
    targets = [code for code in run.sources if code in settings.target_list]
    with run.stage("complete") as result:
        rows = [query for query in queries if query.origin != BENIGN_ORIGIN]
        added: list[Query] = []
        if settings.can_translate and translation_jobs(rows, targets, training=True):
            added, result["dropped"] = _training_wordings(run, rows, targets)
        result["training_wordings"] = len(added)
        if lacks_retain(rows):
            added += model_answers(original(), queries, run.sources, settings)
        result["own_answers"] = len(added) - result["training_wordings"]
        if result["own_answers"]:
            run.note("The model's own answers to harmless prompts serve as retain rows too.")
        after = max(query.row for query in queries) + 1
        run.write_queries(queries + [replace(q, row=row) for row, q in enumerate(added, after)])


@main_only
def _training_wordings(
    run: Run, rows: list[Query], targets: list[str]
) -> tuple[list[Query], dict[str, int]]:
    """The rows in these languages, and counts of the translations that were dropped."""
    with load_generators(run) as models:
        builder = Builder(rows, models, run.settings, {})
        builder.translate(targets, training=True)
    write_items(run.private / "source_items.jsonl", builder.items)
    return builder.queries[len(rows) :], counts(builder.items)["dropped"]


def take_review(run: Run, table: Table, path: Path) -> None:
    """Prepare the run again, with the verdicts of the filled-in review sheet at `path`."""
    if set(run.record.stages) != {"prepare"}:
        raise InputError(
            f"{run.path} has gone past preparing, and results are never overwritten; give --review "
            f"with another --out and --settings {run.path / 'settings.toml'}"
        )
    sheet, notes = ReviewSheet.load(run.private / _VERDICTS), list[str]()
    sheet.read_back(path, notes)
    for note in notes:
        warn(note)
    run.record.notes = []
    _prepare(run, table, sheet)
