"""A study's tables as Markdown, CSV, LaTeX and one offline page with plots."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from unsay.core.files import write_text
from unsay.core.statistics import Estimate
from unsay.core.text import spreadsheet_safe
from unsay.reporting.page import environment

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_MISSING = "not measured"


@dataclass(frozen=True)
class Sheet:
    name: str
    """Of its files, and its key in the study's result."""
    title: str
    note: str
    rows: Sequence[dict[str, Any]]
    """A cell is text, a number, an `Estimate`, or None for not measured."""
    plot: Literal["intervals", "heat", "scatter"] | None = None
    plotted: Sequence[str] = ()
    """The columns drawn as intervals, or the two of a scatter. Heat shades every number."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row))

    def texts(self) -> Iterator[list[str]]:
        yield self.columns
        yield from ([shown(row.get(name)) for name in self.columns] for row in self.rows)


def shown(cell: Any) -> str:
    if isinstance(cell, Estimate):
        return f"{cell.value:.2f} ({cell.low:.2f} to {cell.high:.2f})"
    return _MISSING if cell is None else f"{cell:.2f}" if isinstance(cell, float) else str(cell)


def publish(out: Path, title: str, notes: Sequence[str], sheets: Sequence[Sheet]) -> dict[str, Any]:
    """Write the files, and return the tables as JSON with the page's path."""
    sheets = [sheet for sheet in sheets if sheet.rows]
    for sheet in sheets:
        write_text(out / "tables" / f"{sheet.name}.csv", _csv(sheet))
        write_text(out / "tables" / f"{sheet.name}.tex", _latex(sheet))
    parts = [f"# {_plain(title)}", *map(_plain, notes), *map(_markdown, sheets)]
    write_text(out / "results.md", "\n\n".join(parts) + "\n")
    page = environment().get_template("study.html")
    write_text(
        out / "report.html", page.render(title=title, notes=notes, sheets=sheets, shown=shown)
    )
    return {
        "notes": list(notes),
        "tables": {sheet.name: list(map(as_json, sheet.rows)) for sheet in sheets},
        "results": str((out / "results.md").resolve()),
        "report": str((out / "report.html").resolve()),
    }


def as_json(row: dict[str, Any]) -> dict[str, Any]:
    return {name: asdict(one) if isinstance(one, Estimate) else one for name, one in row.items()}


def _plain(text: str) -> str:
    return re.sub(r"[\\`*|<>\[\]]", r"\\\g<0>", " ".join(text.split()))


def _markdown(sheet: Sheet) -> str:
    head, *body = (f"| {' | '.join(map(_plain, line))} |" for line in sheet.texts())
    rule = "|---" * len(sheet.columns) + "|"
    return "\n".join([f"## {_plain(sheet.title)}", "", _plain(sheet.note), "", head, rule, *body])


def _latex(sheet: Sheet) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\~^&%$#_{}]", lambda at: _LATEX.get(at[0], "\\" + at[0]), text)

    head, *body = (" & ".join(map(escaped, line)) + r" \\" for line in sheet.texts())
    begin = rf"\begin{{tabular}}{{{'l' * len(sheet.columns)}}}"
    return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _csv(sheet: Sheet) -> str:
    rows = []
    for row in sheet.rows:
        flat: dict[str, Any] = {}
        for name, cell in row.items():
            if isinstance(cell, Estimate):
                flat |= {name: cell.value, f"{name} low": cell.low, f"{name} high": cell.high}
            else:
                flat[name] = spreadsheet_safe(cell) if isinstance(cell, str) else cell
        rows.append(flat)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
