"""The files and the models that a certificate is about."""

from collections.abc import Mapping
from pathlib import Path

from unsay.auditing.evidence import Evidence
from unsay.certificate.schema import Subject
from unsay.core.errors import InputError
from unsay.core.files import file_hash, model_hash
from unsay.data.discovery import files_in
from unsay.store.record import InputRef
from unsay.store.run import Run

CERTIFICATE, SIGNATURE, PAGE = "certificate.json", "certificate.sig", "certificate.html"
REQUESTER_PAGE = "requester.html"
_FOLDERS = ("measurements", "audit", "earlier")
_FILES = ("selection.json", "training.jsonl")


def _hashes(root: Path, paths: list[Path]) -> dict[str, str]:
    return {path.relative_to(root).as_posix(): file_hash(path) for path in paths if path.is_file()}


def evidence_hashes(directory: Path) -> dict[str, str]:
    inside = [path for folder in _FOLDERS for path in files_in(directory / folder)]
    return _hashes(directory, [*(directory / name for name in _FILES), *inside])


def model_hashes(directory: Path) -> dict[str, str]:
    return _hashes(directory / "model", files_in(directory / "model"))


def named(given: InputRef) -> Subject:
    """A run's input, less its path and the plain hash of any text."""
    if given.kind == "replies":
        return Subject(name=None, weights=None)
    local = given.hash.startswith("sha256:")
    return Subject(name=None if local else given.hash, weights=given.hash if local else None)


def tested(run: Run, model_files: Mapping[str, str]) -> Subject:
    """The model that was measured. Weights that have changed since are refused."""
    if given := run.record.inputs.get("evaluated"):
        return named(given)
    folder, measured = (
        run.path / "model",
        run.result("after").get("weights") or Evidence(run).record.audited,
    )
    if not model_files and not measured:
        raise InputError(f"{folder} is missing, and a certificate must name the weights")
    weights = model_hash(folder, model_files) if model_files else measured
    if measured and weights != measured:
        raise InputError(f"{folder} has changed since it was measured, so it cannot be certified")
    return Subject(name=None, weights=weights)
