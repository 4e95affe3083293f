"""One plain page for the person who asked to be forgotten, in their language."""

import tomllib
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from babel.dates import format_date
from babel.numbers import format_decimal

from unsay.certificate.schema import Body
from unsay.core.errors import InputError
from unsay.core.languages import language_code, language_name
from unsay.data.synthetic.catalog import fill
from unsay.reporting.page import environment


@cache
def texts() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def page_language(name: str) -> str:
    if (code := language_code(name)) not in texts():
        written = ", ".join(map(language_name, texts()))
        raise InputError(f"the requester's page is not written in {name}; choose from {written}")
    return code


def requester_page(body: Body) -> str:
    assert body.case
    text, results = texts()[body.case.language], body.results
    days = {"received": body.case.received, "tested": body.case.tested, "issued": body.issued}
    counts = {
        "questions": results.replies.asked,
        "languages": results.coverage.languages,
        "known": len(results.languages_known),
    }
    numbers = {name: format_decimal(count, locale=text["tag"]) for name, count in counts.items()}
    return (
        environment()
        .get_template("requester.html")
        .render(
            **dict(body),
            text=text,
            dates={
                name: format_date(date.fromisoformat(day[:10]), "long", text["tag"])
                for name, day in days.items()
                if day
            },
            asked=fill(text["asked"], **numbers),
            compared=any(
                check.name == "Rank among decoys" and check.verdict != "not run"
                for check in results.checks
            ),
        )
    )
