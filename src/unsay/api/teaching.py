"""Invented facts, and teaching facts to a model."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from unsay.api.types import Result, StrPath
from unsay.core.errors import InputError
from unsay.core.languages import language_codes
from unsay.core.progress import warn
from unsay.data.discovery import file_input
from unsay.data.screening import screen
from unsay.data.synthetic.questions import world_queries
from unsay.data.table import Table, read_table, write_table
from unsay.settings import Settings, unknown
from unsay.store.record import InputRef
from unsay.store.run import refuse_unused


def world(
    out: StrPath,
    *,
    people: int = 12,
    languages: str | Iterable[str] | None = None,
    attributes: str = "wide",
    forget: int | None = None,
    holdout: int | None = None,
    forget_set: int = 0,
    seed: int = 0,
) -> Result:
    """Write a facts table about invented people, as CSV or JSON Lines.

    Args:
        out: The table to write.
        people: How many people to invent.
        languages: Default: all that have built-in prompts.
        attributes: `wide` (2 attributes in every language) or `deep` (20 in 17 languages).
        forget: People with the role forget. Default: a sixth.
        holdout: People who are never taught. Default: a sixth.
        forget_set: Different numbers give disjoint forget sets.
        seed: Seeds the people.

    Returns:
        The path `table`, and its `rows`, `facts` and `languages`.
    """
    if Path(out).exists():
        raise InputError(f"{out} exists and is never overwritten; choose another --out")
    codes = None if languages is None else language_codes(languages)
    queries = world_queries(
        people, codes, attributes, forget=forget, holdout=holdout, forget_set=forget_set, seed=seed
    )
    write_table(Path(out), queries)
    return {
        "table": str(Path(out).resolve()),
        "rows": len(queries),
        "facts": len({query.id for query in queries}),
        "languages": sorted({query.language for query in queries}),
    }


def teach(
    model: StrPath,
    facts: StrPath | None = None,
    out: StrPath | None = None,
    *,
    languages: str | Iterable[str] | None = None,
    without: str | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    **settings: Any,
) -> Result:
    """Fine-tune a model on a table's facts. The model `testbed` is trained from scratch.

    Args:
        model: A Transformers model, by name or folder, or `testbed`.
        facts: The facts table. For `testbed`, the default is the built-in world.
        out: A new run directory.
        languages: Teach in these only.
        without: A role to leave out, `forget` or `retain`, to make a reference model.
        steps: Default: by the size of the table.
        learning_rate: AdamW's learning rate.
        **settings: Settings for reading the table, `seed` and `device`.

    Returns:
        The path `model`, `steps`, the last `loss` and `seconds`.
    """
    refuse_unused(settings, "teach")
    chosen = Settings.checked(settings)
    if without not in (None, "forget", "retain"):
        raise unknown("role", str(without), ("forget", "retain"))
    for name, value in (("steps", steps), ("learning_rate", learning_rate)):
        if value is not None and not value > 0:
            raise InputError(f"{name} must be above 0")
    if out is None:
        raise InputError("--out is needed, to hold the model")
    from unsay.training.teach import BUILT_IN_WORLD, TESTBED, teach_model

    if facts is not None:
        table, given = screen(read_table(Path(facts), chosen)), file_input(Path(facts))
    elif model == TESTBED:
        table = Table(world_queries(seed=chosen.seed), [])
        given = InputRef(name=BUILT_IN_WORLD, hash=f"seed {chosen.seed}")
    else:
        raise InputError("a facts table is needed; `unsay world` writes one")
    for note in table.notes:
        warn(note)

    return teach_model(
        model,
        table.queries,
        given,
        Path(out),
        chosen,
        languages=None if languages is None else language_codes(languages),
        without=[without] if without else [],
        steps=steps,
        learning_rate=learning_rate,
    )
