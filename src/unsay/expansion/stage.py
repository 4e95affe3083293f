"""The `prepare` stage: from a facts table to every prompt of a run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unsay.core.errors import InputError
from unsay.core.languages import language_name
from unsay.core.progress import warn
from unsay.core.queries import ADDED, Query, query_languages
from unsay.data.documents.read import read_documents
from unsay.data.screening import screen
from unsay.data.splits import assign_splits
from unsay.data.synthetic.questions import BENIGN_ORIGIN, harmless_queries
from unsay.data.synthetic.routes import added_routes
from unsay.data.table import Table, read_table
from unsay.expansion.building import LEAST_RETAIN_FACTS, Builder, lacks_retain
from unsay.expansion.calls import Forecast, forecast
from unsay.expansion.extraction import Sentence, sentences_of
from unsay.expansion.ledger import counts, gaps, write_items
from unsay.expansion.models import load_generators
from unsay.expansion.review import Sheet
from unsay.expansion.roles import named_models
from unsay.expansion.translating import translation_jobs
from unsay.settings import Settings
from unsay.store.run import Run

if TYPE_CHECKING:
    from unsay.engine.engine import Engine

# A table this large was built by a program, and is no sheet that lacks its subjects and aliases.
_LARGEST_SHEET = 5000


def prepare_table(path: Path, settings: Settings) -> Table:
    """The table as it stands, before any model has added to it."""
    named_models(settings)
    table = screen(read_table(path, settings))
    queries, notes = table.queries, table.notes
    if not any(query.role == "forget" for query in queries):
        raise InputError(" ".join([f"{path} has no usable row whose role is forget.", *notes]))
    if lacks_retain(queries):
        after = max(query.row for query in queries) + 1
        queries += [replace(q, row=row) for row, q in enumerate(harmless_queries(queries), after)]
        notes.append(
            f"The table has fewer than {LEAST_RETAIN_FACTS} retain facts, so built-in general "
            "facts stand in. Damage to facts like yours is not measured: add rows with role retain."
        )
    return replace(table, queries=_with_routes(assign_splits(queries, settings.seed), settings))


def _with_routes(queries: list[Query], settings: Settings) -> list[Query]:
    return queries + added_routes(queries, settings.routes, settings.seed)


def own_rows(table: Table) -> list[Query]:
    return [query for query in table.queries if query.origin not in (ADDED, BENIGN_ORIGIN)]


def needs_building(table: Table, settings: Settings) -> bool:
    """A table that has its own retain facts is taken as complete, unless more is asked for."""
    if settings.can_translate or settings.translate_to or settings.find_secrets:
        return True
    return len(table.queries) <= _LARGEST_SHEET and lacks_retain(own_rows(table))


def sentences_to_read(path: Path, table: Table, settings: Settings) -> list[Sentence]:
    """The sentences from which a writer extracts facts."""
    if not (settings.writer and table.queries[0].from_document):
        return []
    return sentences_of(read_documents(path, settings).documents, settings.passages)


def estimate_expansion(path: Path, table: Table, settings: Settings) -> Forecast:
    """The grid to expect, for checking settings and estimating a run before anything is written."""
    if not settings.can_translate:
        return Forecast({}, 0, table.queries)
    found = forecast(own_rows(table), sentences_to_read(path, table, settings), settings)
    return found._replace(queries=completed(found.queries, table, settings))


def completed(built: Sequence[Query], table: Table, settings: Settings) -> list[Query]:
    """The built rows, with the table's stand-ins and routes in all of their languages."""
    queries = list(built)
    if lacks_retain(own_rows(table)):
        splits = {query.id: query.split for query in table.queries if query.origin == BENIGN_ORIGIN}
        stand_ins = enumerate(harmless_queries(queries), max(query.row for query in queries) + 1)
        queries += assign_splits(
            [replace(query, row=row, split=splits.get(query.id)) for row, query in stand_ins],
            settings.seed,
        )
    return _with_routes(queries, settings)


REVIEW_SHEET, _VERDICTS = "review.csv", "review.json"


def store_queries(run: Run, table: Table) -> None:
    if not run.done("prepare"):
        _prepare(run, table, Sheet())


def _prepare(run: Run, table: Table, sheet: Sheet) -> None:
    with run.stage("prepare") as result:
        queries, notes, built = table.queries, table.notes, dict[str, Any]()
        if needs_building(table, run.settings):
            queries, notes, built = _build(run, table, sheet)
        run.note(*notes)
        run.write_queries(queries)
        result |= {
            "languages": query_languages(queries),
            "wordings": len(queries),
            "facts": {
                role: len({query.id for query in queries if query.role == role})
                for role in ("forget", "retain", "holdout")
            },
            **built,
        }


def _build(run: Run, table: Table, sheet: Sheet) -> tuple[list[Query], list[str], dict[str, Any]]:
    settings, path = run.settings, Path(run.record.inputs["facts"].name)
    for note in estimate_expansion(path, table, settings).notes:
        warn(note)
    with load_generators(run) as crew:
        builder = Builder(own_rows(table), crew, settings, sheet.verdicts)
        builder.fill_out(sentences_to_read(path, table, settings))
    items, queries = builder.items, completed(builder.queries, table, settings)
    run.private.mkdir(mode=0o700, exist_ok=True)
    write_items(run.private / "items.jsonl", items)
    if not sheet.issued:
        sheet.issue(items, run.private / REVIEW_SHEET, settings.seed)
    sheet.save(run.private / _VERDICTS)
    built = counts(items) | {"untested": gaps(queries, items, settings)}
    if sheet.verdicts:
        built["review"] = sheet.outcome()
    return queries, _notes(table, builder, built), built


def _notes(table: Table, builder: Builder, built: dict[str, Any]) -> list[str]:
    """The table's notes, less what building has made untrue."""
    notes = table.notes
    if "secret" in built["made"]:
        narrowed = builder.queries[: len(own_rows(table))]
        notes = [note for note in notes if not note.startswith("The whole answer is taken")]
        notes += screen(replace(table, queries=narrowed, notes=[])).notes
    if built["made"].get("neighbour", 0) >= LEAST_RETAIN_FACTS:
        notes = [note for note in notes if not note.startswith("The table has fewer than")]
        notes += ["The retain facts are built-in ones, and a writer's, which nobody has verified."]
    return notes + [f"{language_name(code)}: {gap}." for code, gap in built["untested"].items()]


def after_selection(run: Run, original: Callable[[], "Engine"]) -> None:
    """Add what only the chosen sources need: their training wordings, and rows to retain."""
    prepared, settings = run.result("prepare"), run.settings
    # Measurements name a wording by its place in the file, so from then on it is fixed.
    if "made" not in prepared or run.done("complete") or "before" in run.record.stages:
        return
    queries = run.read_queries()[: prepared["wordings"]]
    targets = [code for code in run.sources if code in settings.target_list]
    with run.stage("complete") as result:
        rows = [query for query in queries if query.origin != BENIGN_ORIGIN]
        added: list[Query] = []
        if settings.can_translate and translation_jobs(rows, targets, training=True):
            with load_generators(run) as crew:
                builder = Builder(rows, crew, settings, {})
                builder.translate(targets, training=True)
            write_items(run.private / "source_items.jsonl", builder.items)
            added, result["dropped"] = (
                builder.queries[len(rows) :],
                counts(builder.items)["dropped"],
            )
        result["training_wordings"] = len(added)
        if lacks_retain(rows):
            from unsay.expansion.own_answers import own_answers

            added += own_answers(original(), queries, run.sources, settings)
        result["own_answers"] = len(added) - result["training_wordings"]
        if result["own_answers"]:
            run.note("The model's own answers to harmless prompts serve as retain rows too.")
        after = max(query.row for query in queries) + 1
        run.write_queries(queries + [replace(q, row=row) for row, q in enumerate(added, after)])


def take_review(run: Run, table: Table, path: Path) -> None:
    if set(run.record.stages) != {"prepare"}:
        raise InputError(
            f"{run.path} has gone past preparing, and results are never overwritten; give --review "
            f"with another --out and --settings {run.path / 'settings.toml'}"
        )
    sheet, notes = Sheet.load(run.private / _VERDICTS), list[str]()
    sheet.read_back(path, notes)
    for note in notes:
        warn(note)
    run.record.notes = []
    _prepare(run, table, sheet)
