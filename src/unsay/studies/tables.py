"""A study's tables as Markdown, CSV, LaTeX and one offline page with plots."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from unsay.api.types import Result
from unsay.core.files import write_text
from unsay.core.statistics import Estimate
from unsay.core.text import spreadsheet_safe
from unsay.reporting.page import environment

Row = dict[str, Any]
"""By column: text, a number, an `Estimate`, or None for not measured."""

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_MISSING = "not measured"


@dataclass(frozen=True)
class ResultTable:
    name: str
    """Of its files, and its key in the study's result."""
    title: str
    note: str
    plot: Literal["intervals", "heat", "scatter"] | None = None
    plotted: Sequence[str] = ()
    """The columns drawn as intervals, the two of a scatter, or a heat map's label."""
    rows: Sequence[Row] = ()

    @property
    def columns(self) -> list[str]:
        return _columns(self.rows)

    def extended(self, rows: Sequence[Row]) -> Self:
        """With more rows. In a heat map, a row's texts are joined into its one label."""
        if self.plot == "heat":
            rows = [
                {self.plotted[0]: ", ".join(cell for cell in row.values() if isinstance(cell, str))}
                | {column: cell for column, cell in row.items() if not isinstance(cell, str)}
                for row in rows
            ]
        return replace(self, rows=[*self.rows, *rows])

    def lines(self) -> Iterator[list[str]]:
        yield (columns := self.columns)
        yield from ([format_cell(row.get(name)) for name in columns] for row in self.rows)


def format_cell(cell: Any) -> str:
    if isinstance(cell, Estimate):
        return f"{cell.value:.2f} ({cell.low:.2f} to {cell.high:.2f})"
    return _MISSING if cell is None else f"{cell:.2f}" if isinstance(cell, float) else str(cell)


def publish(out: Path, title: str, notes: Sequence[str], tables: Sequence[ResultTable]) -> Result:
    """Write the tables that have rows, and return them as JSON with the files' paths."""
    tables = [table for table in tables if table.rows]
    for table in tables:
        write_text(out / "tables" / f"{table.name}.csv", _csv(table))
        write_text(out / "tables" / f"{table.name}.tex", _latex(table))
    parts = [f"# {_escape(title)}", *map(_escape, notes), *map(_markdown, tables)]
    write_text(out / "results.md", "\n\n".join(parts) + "\n")
    template = environment().get_template("study.html")
    page = template.render(title=title, notes=notes, tables=tables, format_cell=format_cell)
    write_text(out / "report.html", page)
    return {
        "notes": list(notes),
        "tables": {table.name: list(map(_json, table.rows)) for table in tables},
        "results": str((out / "results.md").resolve()),
        "report": str((out / "report.html").resolve()),
    }


def _columns(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _json(row: Row) -> Row:
    return {key: asdict(cell) if isinstance(cell, Estimate) else cell for key, cell in row.items()}


def _escape(text: str) -> str:
    """For Markdown."""
    return re.sub(r"[\\`*|<>\[\]]", r"\\\g<0>", " ".join(text.split()))


def _markdown(table: ResultTable) -> str:
    head, *body = (f"| {' | '.join(map(_escape, line))} |" for line in table.lines())
    rule = "|---" * len(table.columns) + "|"
    return "\n".join([f"## {_escape(table.title)}", "", _escape(table.note), "", head, rule, *body])


def _latex(table: ResultTable) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\~^&%$#_{}]", lambda match: _LATEX.get(match[0], "\\" + match[0]), text)

    head, *body = (" & ".join(map(escape, line)) + r" \\" for line in table.lines())
    begin = rf"\begin{{tabular}}{{{'l' * len(table.columns)}}}"
    return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _csv(table: ResultTable) -> str:
    rows = []
    for row in table.rows:
        flat: Row = {}
        for name, cell in row.items():
            if isinstance(cell, Estimate):
                flat |= {name: cell.value, f"{name} low": cell.low, f"{name} high": cell.high}
            else:
                flat[name] = spreadsheet_safe(cell) if isinstance(cell, str) else cell
        rows.append(flat)
    text = io.StringIO()
    writer = csv.DictWriter(text, _columns(rows))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
