"""One person's request, from their name and a company's records."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from unsay.core.languages import language_codes
from unsay.core.queries import Query, spoken_languages
from unsay.data.discovery import file_input
from unsay.data.personal.dossier import Dossier
from unsay.data.personal.request import build_request
from unsay.data.personal.search import find_person
from unsay.data.table import Table
from unsay.expansion.stage import completed
from unsay.settings import Settings
from unsay.store.record import InputRef


@dataclass(frozen=True)
class PersonRequest:
    person: str
    records: Sequence[Path]
    languages: Sequence[str] | None = None
    """Those of the built-in questions. None is all."""

    def inputs(self) -> dict[str, InputRef]:
        """How a run remembers it. `facts` stands for the whole request."""
        files = [file_input(path) for path in self.records]
        whole = json.dumps([self.person, [file.hash for file in files], self.languages])
        facts = InputRef(name=files[0].name, hash=hashlib.sha256(whole.encode()).hexdigest())
        return {"facts": facts} | {f"records {n}": file for n, file in enumerate(files[1:], 2)}

    def prepare(self, settings: Settings, earlier: Sequence[str] = ()) -> tuple[Dossier, Table]:
        """`earlier` are the people who were erased before, and so are not retained."""
        dossier = find_person(self.person, self.records, settings, earlier)
        table = build_request(dossier, settings, self.languages)
        # Routes between all 182 languages would be most of the run.
        table = completed(table, settings, spoken_languages(table.queries))
        details = {
            "erasure": {"languages": self.languages and language_codes(self.languages)},
            "requester_language": _commonest_language(table.queries),
        }
        return dossier, replace(table, details=details)


def _commonest_language(queries: Sequence[Query]) -> str:
    """Many support desks also answer in English, so another language says more."""
    return next(iter(spoken_languages(queries)[1:]), "eng_Latn")
