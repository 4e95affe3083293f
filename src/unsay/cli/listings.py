"""`unsay list`."""

from typing import Any, Literal

from unsay.auditing.catalog import listing as probes
from unsay.cli import render
from unsay.cli.app import Json, app, show
from unsay.core import plugins
from unsay.core.languages import language_name
from unsay.data.synthetic import catalog
from unsay.selection.baselines import SELECTORS
from unsay.settings import GROUPS


def languages() -> list[dict[str, Any]]:
    return [
        {
            "code": language.language,
            "name": language_name(language.language),
            "family": language.family,
            "tier": language.tier,
            "deep": bool(language.deep),
            "paraphrase_types": language.paraphrase_types,
            "origin": language.origin,
        }
        for language in map(catalog.wordings, catalog.codes())
    ]


def paraphrases() -> list[dict[str, Any]]:
    return [{"name": name, "change": change} for name, change in catalog.PARAPHRASE_TYPES.items()]


def methods() -> list[dict[str, Any]]:
    from unsay.losses.methods import METHODS

    built_in = [
        {
            "name": name,
            "loss": method.summary,
            "optimizer": method.optimizer,
            "options": ",".join(f"{key}={value:g}" for key, value in method.defaults.items()),
        }
        for name, method in METHODS.items()
    ]
    return built_in + [
        {"name": name, "loss": "A plug-in", "optimizer": "shielded", "options": ""}
        for name in plugins.installed("method")
    ]


def selectors() -> list[dict[str, Any]]:
    return [{"name": name, "chooses": selector.__doc__} for name, selector in SELECTORS.items()] + [
        {"name": name, "chooses": "A plug-in"} for name in plugins.installed("selector")
    ]


def settings() -> list[dict[str, Any]]:
    return [
        {
            "flag": "--" + name.replace("_", "-"),
            "group": group.title,
            "default": field.default,
            "meaning": " ".join((field.description or "").split()),
        }
        for group in GROUPS
        for name, field in group.model_fields.items()
    ]


def as_rows(entries: list[dict[str, Any]]) -> list[list[object]]:
    keys = [key for key in entries[0] if key != "origin"]
    return [
        [key.replace("_", " ") for key in keys],
        *(
            [len(entry[key]) if isinstance(entry[key], list) else entry[key] for key in keys]
            for entry in entries
        ),
    ]


_LISTS = {
    "languages": languages,
    "paraphrases": paraphrases,
    "methods": methods,
    "selectors": selectors,
    "probes": probes,
    "settings": settings,
}


@app.command(name="list", sort_key=100)
def list_(
    what: Literal["languages", "paraphrases", "methods", "selectors", "probes", "settings"],
    /,
    *,
    json: Json = False,
) -> int:
    """Show the built-in languages, paraphrase types, methods, selectors, probes or settings."""
    entries = _LISTS[what]()
    return show(entries, json, lambda entries: render.columns(as_rows(entries)))
