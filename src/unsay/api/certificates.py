"""Certifying a run, checking a certificate, and purging a run of its text."""

from pathlib import Path

from unsay.api.types import Result, StrPath
from unsay.core.errors import InputError
from unsay.store.run import Run


def certify(directory: StrPath, *, key: StrPath | None = None, signer: str | None = None) -> Result:
    """Sign what an evaluated run measured, whatever its verdict.

    Args:
        directory: The run directory.
        key: An Ed25519 private key. Without one, this user's is used, and made on first use.
        signer: The name to print as the signer.

    Returns:
        `verdict`, `claims`, `limits`, `key_fingerprint`, and the paths `certificate`, `signature`
        and `page`.
    """
    from unsay.certificate import evidence, signing
    from unsay.certificate.issue import issue

    with Run.locked(Path(directory), create=False) as run:
        run.require("after", f"unsay evaluate {directory}")
        place = run.path.resolve()
        if key is not None and Path(key).resolve().is_relative_to(place):
            raise InputError(f"{key} is inside the run directory, which verifiers get; move it")
        private_key = signing.read_private_key(signing.own_key() if key is None else Path(key))
        certificate = issue(run, private_key, signer)
    return {
        "verdict": certificate.verdict,
        "claims": certificate.claims,
        "limits": certificate.limits,
        "key_fingerprint": signing.key_fingerprint(private_key.public_key()),
        "certificate": str(place / evidence.CERTIFICATE),
        "signature": str(place / evidence.SIGNATURE),
        "page": str(place / evidence.PAGE),
    }


def verify(
    directory: StrPath,
    *,
    key: StrPath | None = None,
    model: StrPath | None = None,
    facts: StrPath | None = None,
) -> Result:
    """Check a certificate's signature and hashes, and recompute its figures from the evidence.

    Args:
        directory: The run directory.
        key: The signer's public key, got from the signer.
        model: Weights, to check that they are the certified ones.
        facts: A table, to check that it is the certified request.

    Returns:
        `verified`, `problems`, `certified_verdict`, `claims`, `limits`, `key`, `checked` and
        `not_checked`.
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
    verification.check_contents(
        *(None if given is None else Path(given) for given in (model, facts))
    )
    sound = None if verification.problems else verification.certificate
    return {
        "verified": sound is not None,
        "problems": verification.problems,
        "certified_verdict": sound and sound.verdict,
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
        `cleared_settings`, the files that are `still_quoting` the request, and the user's own
        files, which are `not_deleted`.
    """
    from unsay.certificate.purge import purge_run

    with Run.locked(Path(directory), create=False) as run:
        return purge_run(run)
