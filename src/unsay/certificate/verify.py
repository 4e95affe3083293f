"""Checking a certificate against its run directory. Nothing is written, and no model is loaded."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import ValidationError

from unsay.certificate import evidence
from unsay.certificate.claims import LIMITS, claims, verdict_of
from unsay.certificate.commitment import SALT, match_request, person_request, seal_private
from unsay.certificate.results import compare, compute_results
from unsay.certificate.schema import Certificate
from unsay.certificate.signing import key_fingerprint, parse_public_key, signed_by
from unsay.core.errors import InputError, first_line
from unsay.core.files import file_hash, model_hash
from unsay.store.run import Run


@dataclass
class Verification:
    directory: Path
    certificate: Certificate | None = None
    """Set only once its signature holds."""
    fingerprint: str | None = None
    problems: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)

    def check_signature(self, key: Ed25519PublicKey | None) -> None:
        """Against the key given, or else the one that the certificate itself holds."""
        data, path = (
            (self.directory / evidence.CERTIFICATE).read_bytes(),
            self.directory / evidence.SIGNATURE,
        )
        try:
            values = json.loads(data)
            stated = parse_public_key(values["signer"]["public_key"].encode())
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
            stated = None
        if stated is None:
            self.problems.append(f"{evidence.CERTIFICATE} is damaged")
            return
        self.fingerprint = key_fingerprint(key or stated)
        if key and key != stated:
            self.problems.append(
                f"it names another key than the one given: {key_fingerprint(stated)}"
            )
        elif not path.is_file():
            self.problems.append(f"{evidence.SIGNATURE} is missing")
        elif not signed_by(stated, path.read_bytes(), data):
            self.problems.append("the signature does not match: the certificate or it was changed")
        elif values.get("format") not in (1, 2):
            raise InputError(
                f"the certificate has format {values.get('format')}; this release reads up to 2"
            )
        else:
            try:
                self.certificate = Certificate.model_validate_json(data, extra="forbid")
            except ValidationError as error:
                self.problems.append(
                    f"it does not follow the schema, at {error.errors()[0]['loc']}"
                )

    def check_contents(self, model: Path | None, facts: Sequence[Path], person: str | None) -> None:
        if (certificate := self.certificate) is None:
            return
        pages = {evidence.PAGE: certificate.page}
        if certificate.requester_page:
            pages[evidence.REQUESTER_PAGE] = certificate.requester_page
        paths = (self.directory / name for name in pages)
        present = {path.name: file_hash(path) for path in paths if path.is_file()}
        self._compare_files(
            certificate.evidence | pages, evidence.evidence_hashes(self.directory) | present
        )
        self.checked.append(f"the printable page and {len(certificate.evidence)} files of evidence")
        try:
            run = Run.existing(self.directory)
            # Evidence that has changed is not worth parsing.
            if not self.problems:
                self._recompute(run, certificate)
        except Exception as error:  # Whatever is wrong with the files, they are not as certified.
            self.problems.append(f"the results cannot be recomputed: {first_line(error)}")
            return
        self._check_weights(run, certificate, model)
        try:
            self._check_request(run, certificate, facts, person)
        except PermissionError:
            self.not_checked.append(f"private/ and {SALT}, which only their owner may read.")
            if facts:
                self.problems.append(f"{facts[0]} cannot be checked without {SALT}")

    def _compare_files(
        self, certified: Mapping[str, str], present: Mapping[str, str], at: str = ""
    ) -> None:
        for name in sorted({*certified, *present}):
            if name not in present:
                self.problems.append(f"{at}{name} is missing")
            elif name not in certified:
                self.problems.append(f"{at}{name} was added after the certificate was signed")
            elif certified[name] != present[name]:
                self.problems.append(f"{at}{name} has changed")

    def _recompute(self, run: Run, certificate: Certificate) -> None:
        results = certificate.results
        if certificate.format != run.record.format:
            self.problems.append("the run and its certificate are of different formats")
        if not run.is_legacy:
            run.require_fixed(run.settings)
        differences, newer = compare(results, compute_results(run))
        self.problems += differences
        self.not_checked += newer
        claimed = (certificate.verdict, certificate.claims, certificate.limits)
        if claimed != (verdict_of(results), claims(results), LIMITS):
            self.problems.append("its verdict, claims or limits do not follow from its results")
        self.checked.append("the figures, checks, verdict and claims, recomputed from the evidence")

    def _check_weights(self, run: Run, certificate: Certificate, model: Path | None) -> None:
        weights, present = certificate.subject.weights, evidence.model_hashes(self.directory)
        folders = [model] if model else []
        if present:
            self._compare_files(certificate.model_files or present, present, "model/")
            if not self.problems and model_hash(self.directory / "model", present) != weights:
                self.problems.append("model/ does not hold the certified weights")
            self.checked.append("the weights in model/")
        elif weights and not model and (given := run.record.inputs.get("evaluated")):
            folders = [Path(given.name)] if Path(given.name).is_dir() else []
        for folder in folders:
            if not (folder / "config.json").exists() and (folder / "adapter_config.json").exists():
                self.not_checked.append(f"{folder} holds adapters, whose hash rests on their base.")
                continue
            if model_hash(folder) != weights:
                self.problems.append(f"{folder} does not hold the certified weights")
            self.checked.append(f"the weights in {folder}")
        if not present and not folders:
            self.not_checked.append(
                "The weights are not here; give them with --model."
                if weights
                else "The certificate holds no hash of weights."
            )

    def _check_request(
        self, run: Run, certificate: Certificate, facts: Sequence[Path], person: str | None
    ) -> None:
        salt = run.path / SALT
        if salt.exists() and file_hash(salt) != certificate.request.salt:
            self.problems.append(f"{SALT} has changed")
            return
        sealed = seal_private(run) if salt.exists() else {}
        for name, place in (("probes", "private/queries.jsonl"), ("replies", "private/replies/")):
            if not sealed.get(name):
                cause = "were purged" if run.record.purged else f"or {SALT} are not here"
                self.not_checked.append(f"The {name} {cause}.")
                continue
            if sealed[name] != getattr(certificate.request, name):
                self.problems.append(f"{place} has changed")
            self.checked.append(f"the {name} in {place}")
        wanted = "--person and --facts" if run.is_erasure else "its table with --facts"
        if not facts:
            self.not_checked.append(f"Which request this is; give {wanted}.")
            return
        if not person and (run.is_erasure or facts[1:]):
            raise InputError(f"to check which request {run.path} certifies, give {wanted}")
        given = person_request(run, person, facts) if person else facts[0]
        named = ", ".join(map(str, facts))
        if not match_request(run, certificate.request, given):
            self.problems.append(f"{named} is not the request that was certified")
        self.checked.append(f"the request in {named}")
