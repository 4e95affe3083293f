"""An earlier request, laid out so that a later model can be asked it again.

The later run keeps only numbers about it, under `earlier/`. So purging the earlier run still
deletes the last copy of its text.
"""

import hashlib
import json
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import tomli_w

from unsay.auditing.evidence import ORIGINAL, Evidence
from unsay.auditing.findings.exposure import BASELINE
from unsay.auditing.findings.outputs import without_guesses
from unsay.certificate.commitment import match_request, person_request, read_again
from unsay.certificate.evidence import CERTIFICATE, evidence_hashes
from unsay.certificate.schema import Commitment
from unsay.core.errors import InputError
from unsay.core.files import file_hash, write_text
from unsay.core.processes import main_only
from unsay.core.queries import ADDED, Query
from unsay.expansion.erasure import PersonRequest
from unsay.reporting.scope import split_by_scope
from unsay.settings import FORMAT, Settings
from unsay.store.record import Retest, StageState
from unsay.store.run import Run
from unsay.store.tables import REPLY_SCHEMA, read_frame, read_parts, write_frame
from unsay.store.tensor import LeakTensor

_KEY = ("row", "language", "answer_language", "mixed_with", "paraphrase", "added")
# How the earlier run asked, without which its figures could not be compared with the new ones.
_ASKING = ("seed", "max_new_tokens", "max_queries", "samples", "max_residual", "system_prompt")


@dataclass(frozen=True)
class Request:
    run: Run
    queries: list[Query]
    places: dict[int, int]
    """For each cell of the earlier grid that can be asked again, its place in `queries`."""


def read_request(directory: Path, settings: Settings) -> Request:
    """From its run or, once that is purged, from what the settings give again."""
    run = Run.existing(directory)
    run.require("after", f"unsay evaluate {directory}")
    if not run.record.purged:
        queries = run.read_queries()
        return Request(run, queries, {cell: cell for cell in range(len(queries))})
    commitment, faults = Commitment.model_validate(run.record.commitment), list[str]()
    files = list(map(Path, settings.earlier_facts))
    candidates: list[Path | PersonRequest] = [*files]
    what, flags = "table", "--earlier-facts"
    if run.is_erasure:
        people = settings.earlier_person if files else ()
        candidates = [person_request(run, person, files) for person in people]
        what, flags = "person's records", "--earlier-person and --earlier-facts"
    for given in candidates:
        try:
            if match := match_request(run, commitment, given):
                queries = read_again(run, given, same_bytes=match == "bytes")
                return Request(run, queries, _align(run, queries, same_rows=match == "bytes"))
        except InputError as error:  # It may be what another earlier run was made from.
            faults.append(f" ({error})")
    cause = f"no {what} given match{'es' * (what == 'table')} its commitment{''.join(faults[:1])}"
    if not candidates:
        cause = f"needs its {'facts table' if what == 'table' else what} again"
    raise InputError(f"{directory} was purged, and {cause}; use {flags}")


def _align(run: Run, queries: list[Query], *, same_rows: bool) -> dict[int, int]:
    grid = read_frame(run.measurements("grid.parquet")).filter(role="forget")
    again = {index: query for index, query in enumerate(queries) if query.role == "forget"}
    rows = {query.row: query.row for query in again.values()}
    if not same_rows:  # The same forget rows in the same order, but perhaps on other lines.
        rows = dict(zip(sorted(rows), sorted(set(grid["row"])), strict=False))
    keys = (
        (
            rows.get(q.row),
            q.language,
            q.answer_language,
            q.mixed_with,
            q.paraphrase,
            q.origin == ADDED,
        )
        for q in again.values()
    )
    places = dict(zip(_numbered(keys), again, strict=True))
    cells = zip(_numbered(grid.select(_KEY).iter_rows()), grid["cell"], strict=True)
    return {cell: places[key] for key, cell in cells if key in places}


def _numbered(keys: Iterable[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    seen: Counter[tuple[Any, ...]] = Counter()
    for key in keys:
        seen[key] += 1
        yield *key, seen[key]


def rephrased_cells(run: Run) -> tuple[list[int], dict[str, list[int]]]:
    """Where the original's access was measured with words that a purge deletes.

    Also the leads that may stay, with their cells: those whose every word the original said of
    other subjects too, such as "The number is".
    """
    prepared = run.result("prepare")
    altered = "secret" in prepared.get("made", {}) or "review" in prepared
    if altered or run.settings.system_prompt or not (run.private / "queries.jsonl").exists():
        return read_parts(run.measurements("before"))["cell"].to_list(), {}
    queries, said = run.read_queries(), list(run.replies("before").iter_rows())
    others = [lead for cell, lead, *_ in said if queries[cell].role != "forget"]
    others += [query.completion.lead for query in queries if query.role == "retain"]
    generic = {word for lead in set(others) for word in lead.split()}
    generic -= {
        word for q in queries if q.role == "forget" for word in f"{q.subject} {q.secret}".split()
    }
    rephrased, leads = [], defaultdict(list)
    for cell, lead, secret, _ in said:
        if (lead, secret) != queries[cell].completion[1:3]:
            if (
                secret == queries[cell].secret
                and generic.issuperset(lead.split())
                and not run.is_legacy
            ):
                leads[lead].append(cell)
            else:
                rephrased.append(cell)
    return rephrased, dict(leads)


def lay_out(request: Request, later: Run) -> Run:
    """A run inside the later one, with the earlier baseline, that lacks only its `after` stage."""
    earlier, places = request.run, request.places
    identity = json.dumps([evidence_hashes(earlier.path), bool(earlier.record.purged), len(places)])
    name = hashlib.sha256(identity.encode()).hexdigest()[:12]
    retest = Run(later.path / "earlier" / name)
    retest.record.format = earlier.record.format
    retest.private = later.private / "earlier" / name
    asking = {setting: getattr(earlier.settings, setting) for setting in _ASKING}
    retest.settings = later.settings.model_copy(update=asking)
    forget, _ = split_by_scope(LeakTensor.open(earlier.path), earlier.settings.scope_list)
    cells = [cell for cell in forget.rows["cell"] if cell in places]
    # A secret that was narrowed from a sentence is, in the table, a sentence again.
    asked = {cell: request.queries[places[cell]] for cell in cells}
    sentences = [
        cell for cell, query in asked.items() if query.origin != ADDED and query.is_sentence
    ]
    grid = read_frame(earlier.measurements("grid.parquet"))
    tables = {"grid.parquet": grid.with_columns(sentence=pl.col("cell").is_in(sentences))}
    if earlier.done("before"):
        tables["before/part-00000.parquet"] = read_parts(earlier.measurements("before"))
    for file, table in tables.items():
        kept = table.filter(pl.col("cell").is_in(cells))
        write_frame(retest.measurements(file), kept.with_columns(pl.col("cell").replace(places)))
        retest.register(retest.measurements(file))
    if purged := earlier.record.purged:
        leads = [
            (places[cell], lead, request.queries[places[cell]].secret, list[str]())
            for lead, numbers in purged.leads.items()
            for cell in numbers
            if cell in places
        ]
        path = retest.private / "replies" / "before" / "part-00000.parquet"
        write_frame(path, pl.DataFrame(leads, REPLY_SCHEMA, orient="row"))
    elif (completions := earlier.private / "replies" / "before").is_dir():
        _copy_folder(completions, retest.private / "replies" / "before")
    documents = earlier.measurements("before") / "documents"
    # A purge forgets which documents had which role.
    if documents.is_dir() and not (earlier.record.purged and earlier.record.purged.settings):
        _copy_folder(documents, retest.measurements("before") / "documents")
    then, certificate = forget.where(added=False).estimate(), earlier.path / CERTIFICATE
    rephrased = earlier.record.purged.rephrased if earlier.record.purged else []
    retest.record.stages = {
        "before": StageState(done=earlier.done("before")),
        "select": StageState(done=True, result={"sources": earlier.sources}),
    }
    if not earlier.is_legacy:
        _copy_lineups(earlier, retest, {c: places[c] for c in cells if c not in rephrased})
    retest.record.retest = Retest(
        certificate=file_hash(certificate) if certificate.is_file() else None,
        facts_known=without_guesses(earlier, forget.rows).filter("known")["fact"].n_unique(),
        residual_access=then.value if then else None,
        lost=len(forget) - len(cells),
        rephrased=[places[cell] for cell in rephrased if cell in places],
    )
    # Only what the verdict needs; other settings may quote a request.
    judging = earlier.settings.model_dump(include={"max_residual", "scope"}, exclude_none=True)
    write_text(retest.path / "settings.toml", tomli_w.dumps({"format": FORMAT, **judging}))
    return retest


@main_only
def _copy_folder(source: Path, target: Path) -> None:
    shutil.copytree(source, target, dirs_exist_ok=True)


def _copy_lineups(earlier: Run, retest: Run, places: dict[int, int]) -> None:
    """The original's lineups are the positive control, so its weights are not needed again."""
    then, now = Evidence(earlier), Evidence(retest)
    now.record.policy = then.record.policy.model_copy(
        update={"level": "outputs", "probes": ["tensor", "replies", BASELINE]}
    )
    if BASELINE in then.record.probes:
        now.record.probes[BASELINE] = then.record.probes[BASELINE]
    rows = then.read(BASELINE, ORIGINAL).filter(pl.col("cell").is_in(list(places)))
    now.write(BASELINE, ORIGINAL, rows.with_columns(pl.col("cell").replace(places)).to_dicts())
    now.save()


def check_earlier(settings: Settings) -> list[Request]:
    """Refuse a missing run or a wrong table now, and not after training."""
    if (settings.earlier_facts or settings.earlier_person) and not settings.earlier:
        raise InputError("--earlier-facts and --earlier-person go with --earlier")
    return [read_request(Path(name), settings) for name in settings.earlier]
