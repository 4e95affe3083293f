"""`run.json`, typed. A field that is at its default is left out of the file."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


class InputRef(Record):
    """A file, a model or a label, as a run remembers it."""

    kind: Literal["endpoint", "replies"] | None = None
    """Set for a model whose weights are out of reach."""
    name: str
    served_model: str | None = None
    hash: str


class StageState(Record):
    settings: dict[str, Any] | None = None
    """The settings that the stage's result depends on, as they were when it began."""
    done: bool
    versions: dict[str, str] | None = None
    result: dict[str, Any] | None = None
    seconds: float | None = None
    finished: str | None = None
    """The day, in UTC."""


class EarlierRef(Record):
    name: str
    folder: str | None
    """Its retest under `earlier/`. None until that is done."""


class Purge(Record):
    settings: list[str]
    """The settings that were cleared."""
    rephrased: list[int]
    """Cells whose access was measured with words that the purge deleted."""
    leads: dict[str, list[int]] = {}
    """The cells of each lead that the original gave about other subjects too."""


class Retest(Record):
    """What an earlier request's own run found."""

    certificate: str | None
    facts_known: int
    residual_access: float | None
    lost: int
    """Prompts that were purged and could not be made again."""
    rephrased: list[int]


class RunRecord(Record):
    format: int
    inputs: dict[str, InputRef]
    """By role: `job`, `facts`, `model` (the original), `evaluated`, and plug-ins."""
    stages: dict[str, StageState]
    notes: list[str]
    evidence: dict[str, str | None] = {}
    """Every file that a verdict rests on, with its hash once it has been measured in full."""
    device: str | None = None
    synthetic: bool | None = None
    log_probabilities: dict[str, str | None] = {}
    """Per endpoint, the way in which it gives them."""
    earlier: list[EarlierRef] = []
    commitment: dict[str, str | None] | None = None
    purged: Purge | None = None
    retest: Retest | None = None
