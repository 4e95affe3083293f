"""Writing a certificate, its printable page and its signature."""

import hashlib
from datetime import UTC, datetime
from importlib.metadata import version

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from unsay.certificate import evidence
from unsay.certificate.claims import LIMITS, claims, verdict_of
from unsay.certificate.commitment import commit
from unsay.certificate.requester import requester_page
from unsay.certificate.results import compute_results
from unsay.certificate.schema import Body, Case, Certificate, Signer
from unsay.certificate.signing import key_fingerprint, public_pem
from unsay.core.files import replacing
from unsay.reporting.integrity import require_unchanged
from unsay.reporting.page import environment
from unsay.store.run import Run


def issue(run: Run, key: Ed25519PrivateKey, signer: str | None, case: Case) -> Certificate:
    """A run of format 1 gets a certificate of that format, by the rules that it was made with."""
    require_unchanged(run)
    results, model_files = compute_results(run), evidence.model_hashes(run.path)
    original = run.record.inputs.get("model")
    body = Body(
        format=1 if run.is_legacy else 2,
        issued=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        unsay=version("unsay"),
        signer=Signer(name=signer, public_key=public_pem(key.public_key())),
        verdict=verdict_of(results),
        claims=claims(results),
        limits=LIMITS,
        subject=evidence.tested(run, model_files),
        original=evidence.named(original) if original else None,
        request=commit(run),
        results=results,
        model_files=model_files,
        evidence=evidence.evidence_hashes(run.path),
        case=None if run.is_legacy else case,
    )
    template = environment().get_template("certificate.html")
    pages = {evidence.PAGE: template.render(**dict(body), key=key_fingerprint(key.public_key()))}
    if body.case:
        pages[evidence.REQUESTER_PAGE] = requester_page(body)
    files = {name: page.encode() for name, page in pages.items()}
    hashes = {name: hashlib.sha256(page).hexdigest() for name, page in files.items()}
    certificate = Certificate(
        **dict(body), page=hashes[evidence.PAGE], requester_page=hashes.get(evidence.REQUESTER_PAGE)
    )
    signed = (certificate.model_dump_json(indent=2) + "\n").encode()
    files |= {evidence.CERTIFICATE: signed, evidence.SIGNATURE: key.sign(signed)}
    for name, data in files.items():
        with replacing(run.path / name) as aside:
            aside.write_bytes(data)
    return certificate
