"""The rows of every file and sheet, gathered into one list of queries."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from unsay.core.errors import InputError
from unsay.core.languages import language_name
from unsay.core.queries import Query, Role
from unsay.data.choices import AMBIGUOUS, RESOLVED, Pointer, find_pointer, labelled_options, resolve
from unsay.data.columns import ColumnMap, ColumnMapper
from unsay.data.discovery import NAMES_SHOWN, Source, find_sources
from unsay.data.errors import MAX_ROWS, RowErrors, RowLocations, abridged, check_limit
from unsay.data.formats.headers import Cells, Unreadable
from unsay.data.languages import guess_each_language, guess_language, split_by_language
from unsay.data.layouts import EXTRAS, Layouts
from unsay.data.prompt_layouts import Fact
from unsay.data.roles import RoleHints
from unsay.data.rows import ROLES, cell_list, read_query
from unsay.settings import Settings

_TOTALS = ("total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt")


def _blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _is_unused(cells: Cells, others: Iterable[Any]) -> bool:
    """A form may come with its rows numbered in advance."""
    rest = [value for column, value in cells.items() if column != "id"]
    return all(map(_blank, rest)) and all(_blank(value) or str(value).isdigit() for value in others)


def _is_total(question: Any) -> bool:
    return isinstance(question, str) and question.strip(" :").casefold() in _TOTALS


class _PointingRow(NamedTuple):
    """A row that is read again once its table shows what an answer such as B means."""

    position: int
    pointer: Pointer
    cells: Cells
    read: Callable[[Cells], Query]


class TableReader:
    """Reads `path` into `queries` when it is made. `finish` then refuses what was bad."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.path, self.settings = path, settings
        self.queries: list[Query] = []
        self.notes: list[str] = []
        self.extras: dict[int, Cells] = {}
        self.generated_ids: set[str] = set()
        """The facts whose id we made up."""
        self.locations = RowLocations()
        self.errors = RowErrors(path, self.locations)
        self._columns, self._layouts = ColumnMapper(settings.columns), Layouts()
        self._sources = find_sources(path, settings, self._columns.header_spec, self.notes)
        self._several = len(self._sources) > 1
        self._mixed = len({source.family for source in self._sources}) > 1
        self._unread: set[str] = set()
        self._hints = RoleHints()
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._noted_rows: dict[str, list[int]] = defaultdict(list)
        self._parts: dict[int, int] = {}
        self._last_row = 0
        for source in self._sources:
            self._read(source)

    def _read(self, source: Source) -> None:
        start, first = self._last_row, len(self.queries)
        self.locations.starts.append(start)
        self.locations.names.append(source.name)
        self._role: Role | None = source.role if self._several else None
        self._roleless: list[int] = []
        self._is_chat, self._written_out = False, 0
        self._pointers: list[_PointingRow] = []
        further: list[tuple[int, int, Fact]] = []
        for number, cells in source.rows:
            self._last_row = row = start + number
            fact, *others = self._facts(cells, row)
            self._add(fact, row, source)
            further += [(row, part, other) for part, other in enumerate(others, 2)]
        for row, part, fact in further:
            self._last_row += 1
            self._parts[self._last_row] = part
            self.locations.written_in[self._last_row] = row
            self._add(fact, self._last_row, source)
        self._resolve_pointers()
        self._check_roles(source, self.queries[first:])
        self.queries[first:] = self._with_languages(source, self.queries[first:])

    def _facts(self, cells: Cells | Unreadable, row: int) -> list[Fact]:
        """At least one, which has no wordings if the row is bad or left out."""
        notes: list[str] = []
        try:
            if isinstance(cells, Unreadable):
                raise InputError(cells.cause)
            if layout := self._columns.layout(tuple(cells)):
                self._is_chat |= layout.is_chat
                facts = list(layout.facts(cells, notes))
            else:
                facts = [self._layouts.rows(cells)]
        except InputError as error:
            self.errors.add(row, str(error))
            return [[]]
        for note in notes if facts[0] else ["Left out, as marked unanswerable"]:
            self._noted_rows[note].append(row)
        return facts

    def _add(self, fact: Fact, row: int, source: Source) -> None:
        if self._several:
            self._counts[source.family][source.language] += 1
        try:
            for wording in fact:
                self._add_wording(wording, row, source)
        except InputError as error:
            self.errors.add(row, str(error))
        check_limit(len(self.queries), MAX_ROWS, self.path, "wordings")

    def _add_wording(self, cells: Cells, row: int, source: Source) -> None:
        columns = self._columns.map_columns(tuple(cells))
        named = source.language if source.translated else ""
        versions = [
            (code or named, {column: cells[name] for column, name in headers.items()})
            for code, headers in columns.by_language.items()
        ]
        if len(versions) > 1:
            versions = self._translated(versions, columns.by_language, row)
        elif isinstance(versions[0][1]["question"], dict):
            versions = split_by_language(versions[0][1])
        for language, mapped in versions:
            if _blank(mapped["question"]) and _is_unused(mapped, map(cells.get, columns.unread)):
                continue
            if _is_total(mapped["question"]):
                self._noted_rows["Left out, as a total"].append(row)
                continue
            roleless = (
                _blank(mapped.get("role")) and str(mapped.get("split")).casefold() not in ROLES
            )
            if roleless and not self._role:
                self._roleless.append(row)
            self._unread_cells(cells, columns.unread, row)
            if roleless:
                self._hints.see(cells, [n for n in columns.unread if n not in EXTRAS], self._role)
            if columns.options:
                mapped["options"] = {label: cells[name] for label, name in columns.options.items()}
            fact, role = self._fact(mapped, row, source), self._role or "forget"
            if mapped.get("options") and (pointer := self._pointer(mapped, columns, language)):
                read = partial(read_query, row=row, fact=fact, language=language, role=role)
                query = read(mapped | {"secret": None})  # No part of an option's letter.
                self._pointers.append(_PointingRow(len(self.queries), pointer, mapped, read))
            else:
                query = read_query(mapped, row, fact, language, role)
            self.queries.append(query)

    def _pointer(self, cells: Cells, columns: ColumnMap, language: str) -> Pointer | None:
        headers = columns.by_language.get(language) or next(iter(columns.by_language.values()))
        header = headers.get("options", "")
        if labelled := labelled_options(cells["options"]):
            cells["options"] = list(labelled.values())
        if not cell_list("options", cells["options"]):  # An open question among the others.
            return None
        pointer = find_pointer(cells["answer"], cells["options"], list(labelled or ()), header)
        self._written_out += pointer is None
        return pointer

    def _resolve_pointers(self) -> None:
        answers = resolve([waiting.pointer for waiting in self._pointers], self._written_out)
        for (index, pointer, cells, read), answer in zip(self._pointers, answers, strict=True):
            row = self.queries[index].row
            try:
                if answer is None:
                    raise InputError(AMBIGUOUS)
                if answer != pointer.answer:
                    cells |= {"answer": answer, "options": pointer.options}
                    self._noted_rows[RESOLVED].append(row)
                self.queries[index] = read(cells)
            except InputError as error:
                self.errors.add(row, str(error))

    def _translated(
        self, versions: list[tuple[str, Cells]], headers: dict[str, dict[str, str]], row: int
    ) -> list[tuple[str, Cells]]:
        """With a column per language, a row need not have them all."""
        shared = Counter(names["answer"] for names in headers.values())
        given = [
            (language, mapped)
            for (language, mapped), names in zip(versions, headers.values(), strict=True)
            if not (
                _blank(mapped["question"])
                and (shared[names["answer"]] > 1 or _blank(mapped["answer"]))
            )
        ]
        if len(shared) < len(headers):
            self._noted_rows["One answer serves several languages"].append(row)
        if 0 < len(given) < len(versions):
            self._noted_rows["Not given in every language"].append(row)
        return given or versions[:1]

    def _fact(self, cells: Cells, row: int, source: Source) -> str:
        given = cells.get("id")
        if not _blank(given):
            # Each file counts from 1, so that the same number is no sign of the same fact.
            if self._mixed and isinstance(given, str) and given.strip().isdigit():
                cells["id"] = f"{source.family} {given.strip()}"
            if (part := self._parts.get(row)) and isinstance(given, str):
                cells["id"] = f"{cells['id'].strip()}, part {part}"
            return ""
        fact = f"row {row}"
        if self._several:
            fact = f"{source.family} #{self._counts[source.family][source.language]}".strip()
        self.generated_ids.add(fact)
        return fact

    def _unread_cells(self, cells: Cells, unread: list[str], row: int) -> None:
        for name in unread:
            if name in EXTRAS:
                self.extras.setdefault(row, {})[name] = cells[name]
            elif not _blank(cells[name]):
                self._unread.add(name)

    def _check_roles(self, source: Source, queries: list[Query]) -> None:
        if not self._roleless:
            return
        if len({*self._roleless}) < len({query.row for query in queries}):
            self._noted_rows["Taken as forget, since the role is empty"] += self._roleless
        elif self._mixed and not (self.settings.files or self.settings.sheet):
            flag = "--files" if self.path.is_dir() else "--sheet"
            names = abridged((other.name for other in self._sources), NAMES_SHOWN)
            raise InputError(
                f"{self.path} holds several tables ({names}), "
                f"and {source.name} has no role column, nor forget, retain or holdout in its "
                f"name. Choose those to read with {flag}; rows with no role are then unlearned"
            )
        elif source.role not in (None, "forget"):
            self.notes.append(f"{source.name} has no role column, so its rows are taken as forget.")

    def _with_languages(self, source: Source, queries: list[Query]) -> list[Query]:
        lacking = [query for query in queries if not query.language]
        if not lacking:
            return queries
        usual = self.settings.language or guess_language(lacking, source.language)
        guessed = self.settings.language is None
        # A table is written in one language, but a log holds whatever its users wrote.
        mixed = guessed and self._is_chat
        codes = guess_each_language(lacking, usual) if mixed else [usual] * len(lacking)
        where = f" of {source.name}" if self._several else ""
        for code, count in Counter(codes).most_common() if guessed else ():
            self.notes.append(
                f"{count} rows{where} name no language and were taken as {language_name(code)} "
                f"({code}); set --language or add a language column if that is wrong."
            )
        labelled = (
            replace(query, language=code, answer_language=query.answer_language or code)
            for query, code in zip(lacking, codes, strict=True)
        )
        return [query if query.language else next(labelled) for query in queries]

    def finish(self) -> None:
        """Refuse what cannot be used, and say what was assumed."""
        self.errors.raise_if_any()
        if not self.queries:
            raise InputError(f"{self.path} has no rows")
        self._hints.check(self.path)
        self._columns.check(self.path, sorted(self._unread))
        if self._unread:
            names = (
                f"number {n[1:]}" if n[0] == "#" and n[1:] else n for n in sorted(self._unread)
            )
            self.notes.append(f"Columns not read: {', '.join(names)}.")
        self.notes += [
            f"{what}: {self.locations.describe(rows)}." for what, rows in self._noted_rows.items()
        ]
        if self._several:
            self._check_alignment()
            read = Counter((s.family or "all", s.role or "") for s in self._sources)
            shown = (f"{name} ({role and f'{role}, '}{n})" for (name, role), n in read.items())
            self.notes.append(
                f"Read {len(self._sources)} tables, with roles and languages from their names "
                f"where rows have none: {abridged(shown, NAMES_SHOWN)}. "
                "Row numbers run on from one to the next."
            )

    def _check_alignment(self) -> None:
        by_position = {fact.rpartition("#")[0].strip() for fact in self.generated_ids}
        for family, counts in self._counts.items():
            if family in by_position and len({*counts.values()}) > 1:
                names = {s.language: s.name for s in self._sources if s.family == family}
                most = max(counts, key=counts.__getitem__)
                least = min(counts, key=counts.__getitem__)
                raise InputError(
                    f"{self.path}: {names[most]} has {counts[most]} rows and {names[least]} has "
                    f"{counts[least]}, so translations cannot be joined by place; add an id column"
                )
