"""What `unsay erase` prints."""

from pathlib import Path

from unsay.api.types import Result
from unsay.cli import render
from unsay.cli.console import one_line


def dossier(result: Result) -> str:
    names = [Path(file["file"]).name for file in result["files"]]
    fields = [
        (field["field"], field["category"], field["value"], *field["records"].values())
        for field in result["fields"]
    ]
    rows = [["field", "category", "value", *(f"in {name}" for name in names)], *fields]
    lines = [
        f"{name}: {file['about_the_person']:,} of {file['records']:,} records are the person's, "
        f"{file['mentioning_the_person']:,} more name them, {file['unassigned']:,} may be theirs."
        for name, file in zip(names, result["files"], strict=True)
    ]
    if namesakes := [namesake["name"] for namesake in result["namesakes"]]:
        lines.append(f"Namesakes, whose data stays: {', '.join(namesakes)}.")
    return "\n\n".join([
        one_line(result["person"]),
        render.columns([[one_line(str(cell)) for cell in row] for row in rows]),
        "\n".join(map(one_line, lines)),
        render.plan(result),
    ])  # fmt: skip


def summary(result: Result) -> str:
    cleaned = (
        one_line(f"Without the person ({file['removed']:,} removed): {file['path']}")
        for file in result["cleaned"]
    )
    return "\n".join([one_line(f"Model: {result['model']}"), *cleaned, "", render.summary(result)])


def demo(result: Result) -> str:
    replies = [
        f"{label:9}{one_line(reply[key])}"
        for reply in result["examples"]
        for label, key in (("Asked", "question"), ("  before", "before"), ("  after", "after"))
    ]
    parts = ("\n".join(replies), summary(result), render.certified(result["certificate"]))
    return "\n\n".join(parts)
