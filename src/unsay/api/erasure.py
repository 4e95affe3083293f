"""Erasing one person, from their name and a company's records."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from unsay.api.types import Result, StrPath, paths
from unsay.api.unlearning import check_run, estimate_run, unlearning_run
from unsay.certificate.earlier import Request, check_earlier
from unsay.core.errors import InputError
from unsay.core.languages import language_codes
from unsay.data.personal.cleaning import CLEANED, write_cleaned
from unsay.expansion.erasure import PersonRequest
from unsay.reporting.page import write_report
from unsay.settings import Settings, depends_on
from unsay.settings.runtime import EndpointSettings

UNUSED_BY_ERASE = {*depends_on("prepare"), *EndpointSettings.model_fields, "scope"} - {
    "seed", "routes", "language", "encoding",
}  # fmt: skip
_REPAIRED_LANGUAGES = 2


def erase(
    model: StrPath,
    person: str,
    records: StrPath | Iterable[StrPath],
    out: StrPath,
    *,
    languages: str | Iterable[str] | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> Result:
    """Make a model forget one person, test that, and write the records again without them.

    Args:
        model: A Transformers model, by name or folder.
        person: Their name. Values of theirs in angle brackets after it tell namesakes apart.
        records: Customer tables, training sets, or both.
        out: A new run directory, or the one that this call began.
        languages: Those in which built-in questions are asked, beside English. Default: all.
        dry_run: Return what the records hold, with the estimates of `run`, and write nothing.
        **settings: As for `run`, but for those that read or translate a facts table.

    Returns:
        The run's summary, as from `run`, and `cleaned`: each file's `path`, and how many records
        were `removed` and `kept`.
    """
    chosen = Settings.checked({"repair": _REPAIRED_LANGUAGES} | settings)
    for name in sorted(UNUSED_BY_ERASE):
        if getattr(chosen, name) != Settings.model_fields[name].default:
            raise InputError(f"the setting {name} has no effect on this command")
    if not (files := paths(records)):
        raise InputError("--records is needed: a customer table, a training set, or both")
    request = PersonRequest(person, files, None if languages is None else language_codes(languages))
    dossier, table = request.prepare(chosen, _people(check_earlier(chosen)))
    check_run(table.queries, chosen)
    if dry_run:
        return dossier.summary() | estimate_run(model, table.queries, chosen, table.notes)
    with unlearning_run(model, request.inputs(), out, table, chosen, settings) as pipeline:
        cleaned = write_cleaned(dossier, pipeline.run.path.resolve() / CLEANED)
        pipeline.run_through("audit")
        summary = write_report(pipeline.run)
    return summary | {
        "cleaned": [
            asdict(file) | {"source": str(file.source), "path": str(file.path)} for file in cleaned
        ]
    }


def _people(earlier: Sequence[Request]) -> list[str]:
    forget = (query for request in earlier for query in request.queries if query.role == "forget")
    return sorted({q.subject for q in forget if q.subject and not any(map(str.isdigit, q.subject))})
