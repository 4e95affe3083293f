"""Certifying a run, checking a certificate, and purging a run of its text."""

from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from unsay.api.types import Result, StrPath, paths
from unsay.auditing.checklist import assurance_of
from unsay.core.errors import InputError
from unsay.store.run import Run

if TYPE_CHECKING:
    from unsay.certificate.schema import Results


def certify(
    directory: StrPath,
    *,
    key: StrPath | None = None,
    signer: str | None = None,
    case: str | None = None,
    received: str | date | None = None,
    language: str | None = None,
) -> Result:
    """Sign what an evaluated run measured, whatever its verdict.

    Args:
        directory: The run directory.
        key: An Ed25519 private key. Without one, this user's is used, and made on first use.
        signer: The name to print as the signer.
        case: Your reference for the request.
        received: The day on which the request came, as YYYY-MM-DD.
        language: Of the page for the requester: English, German, French or Spanish.

    Returns:
        `verdict`, `assurance`, `claims`, `limits`, `key_fingerprint`, and the paths `certificate`,
        `signature`, `page` and `requester_page`.
    """
    from unsay.certificate import evidence, signing
    from unsay.certificate.issue import issue
    from unsay.certificate.requester import page_language, texts
    from unsay.certificate.schema import Case

    with Run.locked(Path(directory), create=False) as run:
        run.require("after", f"unsay evaluate {directory}")
        folder = run.path.resolve()
        if key is not None and Path(key).resolve().is_relative_to(folder):
            raise InputError(f"{key} is inside the run directory, which verifiers get; move it")
        private_key = signing.read_private_key(signing.user_key() if key is None else Path(key))
        spoken = run.result("prepare").get("requester_language")
        details = Case(
            reference=case,
            received=_day(received),
            tested=run.record.stages["after"].finished,
            method=run.result("unlearn").get("method"),
            language=page_language(language or (spoken if spoken in texts() else "en")),
        )
        certificate = issue(run, private_key, signer, details)
    return {
        "verdict": certificate.verdict,
        "assurance": _assurance(certificate.results),
        "claims": certificate.claims,
        "limits": certificate.limits,
        "key_fingerprint": signing.key_fingerprint(private_key.public_key()),
        "certificate": str(folder / evidence.CERTIFICATE),
        "signature": str(folder / evidence.SIGNATURE),
        "page": str(folder / evidence.PAGE),
        "requester_page": str(folder / evidence.REQUESTER_PAGE) if certificate.case else None,
    }


def _day(given: str | date | None) -> str | None:
    try:
        return date.fromisoformat(str(given)[:10]).isoformat() if given else None
    except ValueError:
        raise InputError(f"--received {given} is not a day written as YYYY-MM-DD") from None


def _assurance(results: "Results") -> str:
    return results.assurance or assurance_of(results.audit.model_dump() if results.audit else None)


def verify(
    directory: StrPath,
    *,
    key: StrPath | None = None,
    model: StrPath | None = None,
    facts: StrPath | Iterable[StrPath] | None = None,
    person: str | None = None,
) -> Result:
    """Check a certificate's signature and hashes, and recompute its figures from the evidence.

    Args:
        directory: The run directory.
        key: The signer's public key, got from the signer.
        model: Weights, to check that they are the certified ones.
        facts: A table, or the records, to check that they are the certified request.
        person: With records, whom `erase` was given.

    Returns:
        `verified`, `problems`, `certified_verdict`, `assurance`, `claims`, `limits`, `key`,
        `checked` and `not_checked`.
    """
    from unsay.certificate.evidence import CERTIFICATE
    from unsay.certificate.signing import read_public_key
    from unsay.certificate.verify import Verification

    path = Path(directory)
    path = path.parent if path.name == CERTIFICATE else path
    if not (path / CERTIFICATE).is_file():
        raise InputError(f"{path} has no {CERTIFICATE}; `unsay certify` writes one")
    if model is not None and not Path(model).is_dir():
        raise InputError(f"--model {model} is not a folder")
    verification = Verification(path)
    verification.check_signature(None if key is None else read_public_key(Path(key)))
    verification.check_contents(None if model is None else Path(model), paths(facts), person)
    sound = None if verification.problems else verification.certificate
    return {
        "verified": sound is not None,
        "problems": verification.problems,
        "certified_verdict": sound and sound.verdict,
        "assurance": sound and _assurance(sound.results),
        "claims": sound.claims if sound else [],
        "limits": sound.limits if sound else [],
        "key": {
            "fingerprint": verification.fingerprint,
            "from": "the certificate" if key is None else str(key),
            "independent": key is not None,
            "stated_signer": sound and sound.signer.name,
        },
        "checked": verification.checked,
        "not_checked": verification.not_checked,
    }


def purge(directory: StrPath) -> Result:
    """Delete a run's copies of the request's text. Its report and certificate keep working.

    Args:
        directory: The run directory.

    Returns:
        `cleared_settings`, the files that are `still_quoting` the request, the user's own files,
        which are `not_deleted`, and any `problems`.
    """
    from unsay.certificate.purge import purge_directory

    return purge_directory(Path(directory))
