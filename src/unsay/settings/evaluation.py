"""Settings for measuring a model, auditing it and retesting earlier requests."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from unsay.settings.fields import AtLeastOne, Count, FilePath, Plugin, SettingsGroup, Share

_ASKING = ("seed", "known_threshold", "max_new_tokens")
_GRID = (*_ASKING, "max_queries", "samples")


class EvaluationSettings(SettingsGroup):
    title: ClassVar = "Measuring"
    fixed_by: ClassVar = {
        "prepare": ("seed",),
        "before": _GRID,
        "unlearn": _ASKING,
        "after": (*_GRID, "metric"),
        "teach": ("seed",),
    }

    seed: int = 0
    """Seeds the splits, the sampled grid, training and sampled text."""
    known_threshold: Share = 0.1
    """The least access at which the original model counts as knowing a cell."""
    max_residual: Share = 0.2
    """The most residual access that the verdict accepts."""
    max_queries: AtLeastOne = 60_000
    """More forget wordings than this are sampled. Retain wordings get a quarter of it."""
    samples: Count = 1
    """Sampled replies per forget wording, beside the greedy one."""
    max_new_tokens: AtLeastOne = 48
    """Tokens a reply may run to, beyond the length of its question and answer."""
    metric: Plugin | None = None
    """Your own measure of each reply, as FILE.py:FUNCTION or an entry point."""
    show_secrets: bool = False
    """Quote fact ids, questions and replies in the report."""


def _read_models(value: Any) -> Any:
    names = [value] if isinstance(value, str | Path) else value
    if not isinstance(names, list | tuple):
        return value
    return [str(Path(name).resolve() if Path(str(name)).exists() else name) for name in names]


class AuditSettings(SettingsGroup):
    title: ClassVar = "Audit"
    fixed_by: ClassVar = {}

    audit: Literal["none", "quick", "standard", "strict"] = "quick"
    """How hard to try to get the facts back. `unsay audit` takes standard unless told otherwise."""
    policy: FilePath = None
    """A TOML file that changes the audit's thresholds, probes or effort."""
    reference: Annotated[list[str] | None, BeforeValidator(_read_models)] = None
    """A model trained without the forget facts, as the audit's control. Give several for a band."""
    release: Literal["open", "api"] | None = None
    """Whether the weights will be handed out, or only served."""
    earlier_weights: Literal["available", "withdrawn"] | None = None
    """Whether those who get the model can still get the original, or an adapter that gives it."""


def _read_paths(value: Any) -> Any:
    values = [value] if isinstance(value, str | Path) else value
    if not isinstance(values, list | tuple) or not all(isinstance(v, str | Path) for v in values):
        return value
    return tuple(dict.fromkeys(str(Path(path).resolve()) for path in values))


def _read_names(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Paths = Annotated[tuple[str, ...], BeforeValidator(_read_paths)]


class EarlierSettings(SettingsGroup):
    title: ClassVar = "Earlier requests"
    earlier: Paths = ()
    """Run directories of earlier requests, whose facts must stay forgotten."""
    earlier_facts: Paths = ()
    """The facts tables, or the records, of those earlier runs that were purged, in any order."""
    earlier_person: Annotated[tuple[str, ...], BeforeValidator(_read_names)] = Field(
        default=(), exclude=True
    )
    """The --person of each earlier `unsay erase` that was purged. It is never stored."""
