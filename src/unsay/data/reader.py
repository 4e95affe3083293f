"""The rows of every file and sheet, gathered into one list of queries."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from unsay.core.errors import InputError
from unsay.core.languages import language_name, likely_languages
from unsay.core.queries import Query, Role
from unsay.data.columns import IGNORE, Columns
from unsay.data.discovery import Source, abridged, find_sources
from unsay.data.formats.grids import Fault
from unsay.data.layouts import EXTRAS, Cells, Layouts
from unsay.data.limits import MAX_ROWS, within
from unsay.data.places import Faults, Places
from unsay.data.rows import ROLES, read_query
from unsay.settings import Settings

_TOTALS = ("total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt")


def _blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _is_unused(own: Cells, others: Iterable[Any]) -> bool:
    """A form may come with its rows numbered in advance."""
    rest = [value for column, value in own.items() if column != "id"]
    return all(map(_blank, rest)) and all(_blank(value) or str(value).isdigit() for value in others)


def _is_total(question: Any) -> bool:
    return isinstance(question, str) and question.strip(" :").casefold() in _TOTALS


class TableReader:
    def __init__(self, path: Path, settings: Settings) -> None:
        self.path, self.settings = path, settings
        self.queries: list[Query] = []
        self.notes: list[str] = []
        self.extras: dict[int, dict[str, Any]] = {}
        self.unnamed: set[str] = set()
        """The facts whose id we made up."""
        self.places = Places()
        self.faults = Faults(path, self.places)
        self._columns, self._layouts = Columns(settings.columns), Layouts()
        self._sources = find_sources(path, settings, self._columns.wanted, self.notes)
        self._several = len(self._sources) > 1
        self._mixed = len({source.family for source in self._sources}) > 1
        self._unread: set[str] = set()
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._said: dict[str, list[int]] = defaultdict(list)
        self._last = 0
        for source in self._sources:
            self._read(source)

    def _read(self, source: Source) -> None:
        start, first = self._last, len(self.queries)
        self.places.starts.append(start)
        self.places.names.append(source.name)
        self._role: Role | None = source.role if self._several else None
        self._roleless: list[int] = []
        for number, cells in source.rows:
            self._last = row = start + number
            if self._several:
                self._counts[source.family][source.language] += 1
            try:
                if isinstance(cells, Fault):
                    raise InputError(cells.cause)
                rows = self._layouts.rows(cells)
                if not rows:
                    self._said["Left out, as marked unanswerable"].append(row)
                for own in rows:
                    self.queries += self._wordings(own, row, source)
            except InputError as error:
                self.faults.add(row, str(error))
            within(len(self.queries), MAX_ROWS, self.path, "wordings")
        self._check_roles(source, self.queries[first:])
        self.queries[first:] = self._with_languages(source, self.queries[first:])

    def _wordings(self, cells: Cells, row: int, source: Source) -> Iterator[Query]:
        plan = self._columns.plan(tuple(cells))
        named = source.language if source.translated else ""
        found = [
            (code or named, {column: cells[name] for column, name in headers.items()})
            for code, headers in plan.wordings.items()
        ]
        if len(found) > 1:
            found = self._translated(found, plan.wordings, row)
        for language, own in found:
            if _blank(own["question"]) and _is_unused(own, map(cells.get, plan.unread)):
                continue
            if _is_total(own["question"]):
                self._said["Left out, as a total"].append(row)
                continue
            roleless = _blank(own.get("role")) and str(own.get("split")).casefold() not in ROLES
            if roleless and not self._role:
                self._roleless.append(row)
            self._unread_cells(cells, plan.unread, row, roleless)
            yield read_query(
                own, row, self._fact(own, row, source), language, self._role or "forget"
            )

    def _translated(
        self, found: list[tuple[str, Cells]], headers: dict[str, dict[str, str]], row: int
    ) -> list[tuple[str, Cells]]:
        """With a column per language, a row need not have them all."""
        shared = Counter(own["answer"] for own in headers.values())
        given = [
            (language, own)
            for (language, own), names in zip(found, headers.values(), strict=True)
            if not (
                _blank(own["question"]) and (shared[names["answer"]] > 1 or _blank(own["answer"]))
            )
        ]
        if len(shared) < len(headers):
            self._said["One answer serves several languages"].append(row)
        if 0 < len(given) < len(found):
            self._said["Not given in every language"].append(row)
        return given or found[:1]

    def _fact(self, own: Cells, row: int, source: Source) -> str:
        given = own.get("id")
        if not _blank(given):
            # Each file counts from 1, so that the same number is no sign of the same fact.
            if self._mixed and isinstance(given, str) and given.strip().isdigit():
                own["id"] = f"{source.family} {given.strip()}"
            return ""
        fact = f"row {row}"
        if self._several:
            fact = f"{source.family} #{self._counts[source.family][source.language]}".strip()
        self.unnamed.add(fact)
        return fact

    def _unread_cells(self, cells: Cells, unread: list[str], row: int, roleless: bool) -> None:
        for name in unread:
            value = cells[name]
            if name in EXTRAS:
                self.extras.setdefault(row, {})[name] = value
            elif not _blank(value):
                self._unread.add(name)
                if roleless and isinstance(value, str):
                    role = ROLES.get(value.strip().casefold(), "forget")
                    if role != "forget" and role != self._role:
                        raise InputError(
                            f"the column {name!r} says {role}, so give --columns role={name}, "
                            f"or else {IGNORE}={name}"
                        )

    def _check_roles(self, source: Source, queries: list[Query]) -> None:
        if not self._roleless:
            return
        if len({*self._roleless}) < len({query.row for query in queries}):
            self._said["Taken as forget, since the role is empty"] += self._roleless
        elif self._mixed and not (self.settings.files or self.settings.sheet):
            flag = "--files" if self.path.is_dir() else "--sheet"
            raise InputError(
                f"{self.path} holds several tables ({abridged(s.name for s in self._sources)}), "
                f"and {source.name} has no role column, nor forget, retain or holdout in its "
                f"name. Choose those to read with {flag}; rows with no role are then unlearned"
            )
        elif source.role not in (None, "forget"):
            self.notes.append(f"{source.name} has no role column, so its rows are taken as forget.")

    def _with_languages(self, source: Source, queries: list[Query]) -> list[Query]:
        lacking = [query for query in queries if not query.language]
        if not lacking:
            return queries
        code = self.settings.language
        if code is None:
            # One guess for all of them: a single short question is too little to go on.
            likely = likely_languages(" ".join(query.question for query in lacking[:500]))
            # The name settles close kin, such as Malay and Indonesian. English has none.
            named = source.language in likely and likely[0] != "eng_Latn"
            code = source.language if named else likely[0]
            self.notes.append(
                f"{len(lacking)} rows{f' of {source.name}' * self._several} name no language and "
                f"were taken as {language_name(code)} ({code}); set --language or add a language "
                "column if that is wrong."
            )
        return [
            query
            if query.language
            else replace(query, language=code, answer_language=query.answer_language or code)
            for query in queries
        ]

    def finish(self) -> None:
        """Refuse what cannot be used, and say what was assumed."""
        self.faults.refuse()
        if not self.queries:
            raise InputError(f"{self.path} has no rows")
        self._columns.check(self.path, sorted(self._unread))
        if self._unread:
            names = (
                f"number {n[1:]}" if n[0] == "#" and n[1:] else n for n in sorted(self._unread)
            )
            self.notes.append(f"Columns not read: {', '.join(names)}.")
        self.notes += [f"{what}: {self.places.text(rows)}." for what, rows in self._said.items()]
        if self._several:
            self._check_alignment()
            read = Counter((s.family or "all", s.role or "") for s in self._sources)
            shown = (f"{name} ({f'{role}, ' * bool(role)}{n})" for (name, role), n in read.items())
            self.notes.append(
                f"Read {len(self._sources)} tables, with roles and languages from their names "
                f"where rows have none: {abridged(shown)}. Row numbers run on from one to the next."
            )

    def _check_alignment(self) -> None:
        by_place = {fact.rpartition("#")[0].strip() for fact in self.unnamed}
        for family, counts in self._counts.items():
            if family in by_place and len({*counts.values()}) > 1:
                own = {s.language: s.name for s in self._sources if s.family == family}
                most, least = (
                    max(counts, key=counts.__getitem__),
                    min(counts, key=counts.__getitem__),
                )
                raise InputError(
                    f"{self.path}: {own[most]} has {counts[most]} rows and {own[least]} has "
                    f"{counts[least]}, so translations cannot be joined by place; add an id column"
                )
