"""Naming a request without giving it away.

A short fact can be guessed from a plain hash. The salt stays out of the certificate, which so
gives nothing to guess with, and scrypt slows the guesses of someone who has the salt too.
"""

import hashlib
import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from unsay.certificate.schema import Commitment
from unsay.certificate.signing import write_secret
from unsay.core.errors import InputError
from unsay.core.files import file_hash
from unsay.core.queries import ADDED, Query
from unsay.data.discovery import file_input
from unsay.expansion.erasure import PersonRequest
from unsay.expansion.stage import prepare_table
from unsay.settings import Settings
from unsay.store.run import Run

SALT = "request.salt"
MODEL_SETTINGS = ("translator", "writer", "reviewer", "encoder")
_COST = 2**14


def _seal(run: Run, name: str, digest: str) -> str:
    try:
        salt = (run.path / SALT).read_bytes().strip()
    except OSError as error:
        raise InputError(f"cannot check a commitment without {run.path / SALT}") from error
    return hashlib.scrypt(
        digest.encode(), salt=salt + name.encode(), n=_COST, r=8, p=1, dklen=32
    ).hex()


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _facts_digest(queries: Sequence[Query]) -> str:
    forget = (query for query in queries if query.role == "forget" and query.origin != ADDED)
    return _digest([(q.language, q.answer_language, q.question, q.secret) for q in forget])


def read_again(run: Run, given: Path | PersonRequest, *, same_bytes: bool) -> list[Query]:
    """A request as the run first read it, before any model added to it."""
    unset = [*MODEL_SETTINGS, "translate_to", *([] if same_bytes else ["encoding"])]
    defaults = {name: Settings.model_fields[name].default for name in unset}
    settings = run.settings.model_copy(update=defaults)
    if isinstance(given, Path):
        return prepare_table(given, settings).queries
    return given.prepare(settings)[1].queries


def person_request(run: Run, person: str, records: Sequence[Path]) -> PersonRequest:
    """In the languages in which this run of `unsay erase` asked."""
    if not run.is_erasure:
        raise InputError(f"{run.path} was made from a facts table, and not for a person")
    return PersonRequest(person, records, run.result("prepare")["erasure"]["languages"])


def seal_private(run: Run) -> dict[str, str | None]:
    """The commitments to the wordings and to the replies; None for what is not here."""
    probes, folder = run.private / "queries.jsonl", run.private / "replies"
    parts = sorted(part.relative_to(folder).as_posix() for part in folder.rglob("*.parquet"))
    replies = _digest([(part, file_hash(folder / part)) for part in parts])
    return {
        "probes": _seal(run, "probes", file_hash(probes)) if probes.is_file() else None,
        "replies": _seal(run, "replies", replies) if parts else None,
    }


def commit(run: Run) -> Commitment:
    """The run's commitment, kept in its record. The table's part is made once."""
    if not run.record.commitment:
        given = run.record.inputs["facts"]
        write_secret(run.path / SALT, secrets.token_hex(32).encode() + b"\n")
        facts = None
        # A table that has gone or changed since can be known only by its bytes.
        with suppress(InputError):
            if run.is_erasure:
                facts = _seal(run, "facts", _facts_digest(run.read_queries()))
            elif file_input(Path(given.name)).hash == given.hash:
                queries = read_again(run, Path(given.name), same_bytes=True)
                facts = _seal(run, "facts", _facts_digest(queries))
        run.record.commitment = {
            "salt": file_hash(run.path / SALT),
            "table": _seal(run, "table", given.hash),
            "facts": facts,
        }
    salt = run.path / SALT
    if not salt.is_file() or file_hash(salt) != run.record.commitment["salt"]:
        raise InputError(f"{salt} is missing or has changed, so the request cannot be named")
    if not run.record.purged:
        run.record.commitment |= seal_private(run)
        run.save()
    return Commitment.model_validate(run.record.commitment)


def match_request(
    run: Run, commitment: Commitment, given: Path | PersonRequest
) -> Literal["bytes", "facts"] | None:
    """Whether this is what was committed to, or at least gives the same forget rows."""
    ref = file_input(given) if isinstance(given, Path) else given.inputs()["facts"]
    if _seal(run, "table", ref.hash) == commitment.table:
        return "bytes"
    queries = read_again(run, given, same_bytes=False)
    return "facts" if _seal(run, "facts", _facts_digest(queries)) == commitment.facts else None
