"""Every setting of a run: the one source for flags, keyword arguments and `settings.toml`."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from unsay.errors import InputError
from unsay.languages import language_code, language_codes

FORMAT = 1
_DEFAULT_BUDGET = 3

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=0)]
AtLeastOne = Annotated[int, Field(ge=1)]


def unknown(kind: str, name: str, valid: Iterable[str]) -> InputError:
    nearest = difflib.get_close_matches(name, list(valid), n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(valid)}"
    return InputError(f"unknown {kind} {name!r}; {hint}")


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    language: str | None = None
    """Language of the rows that name none. Detected when not given."""
    encoding: str | None = None
    """Text encoding of the table. Detected when not given."""
    seed: int = 0
    """Seeds the splits, the sampled grid, training and sampled text."""

    budget: AtLeastOne | None = None
    """Number of source languages for COVER to choose. Default: 3, or all if there are fewer."""
    sources: str | None = None
    """Source languages, such as en,de. Replaces COVER's choice."""
    calibration: str | None = None
    """A table of benign parallel rows for COVER. Default: the retain rows, or built-in text."""

    method: Literal["npo-odds", "npo"] = "npo-odds"
    """The forget loss: NPO on log-odds, or NPO as published."""
    target: Share = 0.005
    """Training stops when residual access in the sources is down to this."""
    utility_floor: Share = 0.8
    """The least retained access that training and the verdict accept."""
    step_size: Positive = 2.0
    """Sets the length of a step: the fall in loss that the first gradient predicts for it."""
    max_steps: AtLeastOne = 60
    """Training stops here at the latest."""
    beta: Positive = 0.3
    """NPO's inverse temperature. Higher eases off a forgotten query sooner."""
    retain_weight: Annotated[float, Field(ge=0)] = 1.0
    """Weight of the retain loss against the forget loss."""
    batch_size: AtLeastOne = 36
    """Forget rows in a step. The retain rows, and the rows watched for stopping, scale with it."""
    first_layer: Share = 0.0
    """Feed-forward weights train from this fraction of the model's depth on."""
    last_layer: Share = 1.0
    """Feed-forward weights train up to this fraction of the model's depth."""

    known_threshold: Share = 0.1
    """The least access at which the original model counts as knowing a cell."""
    max_residual: Share = 0.2
    """The most residual access that the verdict accepts."""
    max_queries: AtLeastOne = 60_000
    """More forget wordings than this are sampled. Retain wordings get a quarter of it."""
    routes: Count = 2
    """Other answer languages to request per query language, beside English. 0 adds no routes."""
    samples: Count = 1
    """Sampled replies per forget wording, beside the greedy one."""
    max_new_tokens: AtLeastOne = 48
    """Tokens a reply may run to, beyond the length of its question and answer."""
    audit: Literal["none"] = "none"
    """Recovery probes to run after measuring. This release has none."""

    system_prompt: str | None = None
    """Replaces the chat template's own system prompt."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where the model runs."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Precision of compute. Weights stay in fp32."""
    show_secrets: bool = False
    """Quote fact ids, questions and replies in the report."""

    @field_validator("sources", mode="before")
    @classmethod
    def _read_sources(cls, value: Any) -> str | None:
        if value is None:
            return None
        if not (codes := language_codes(value)):
            raise InputError("names no language")
        return ",".join(codes)

    @field_validator("language")
    @classmethod
    def _read_language(cls, value: str | None) -> str | None:
        return None if value is None else language_code(value)

    @field_validator("calibration", mode="before")
    @classmethod
    def _read_path(cls, value: Any) -> Any:
        return str(Path(value).resolve()) if isinstance(value, str | Path) else value

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        for name in values:
            if name not in cls.model_fields:
                raise unknown("setting", name, cls.model_fields)
        try:
            settings = cls(**values)
        except ValidationError as error:
            raise InputError(describe(error)) from None
        if settings.first_layer >= settings.last_layer:
            raise InputError("first_layer must be below last_layer")
        if settings.sources and settings.budget and settings.budget < len(settings.source_list):
            raise InputError(
                f"{len(settings.source_list)} sources are more than the budget of {settings.budget}"
            )
        return settings

    @property
    def source_list(self) -> list[str]:
        return self.sources.split(",") if self.sources else []

    def source_count(self, candidates: Sequence[str]) -> int:
        """How many of the candidates will be sources, or why that cannot be."""
        given = ", ".join(candidates[:8]) + (", ..." if len(candidates) > 8 else "")
        if not candidates:
            raise InputError("no forget row has the split train, so there is nothing to unlearn on")
        for code in self.source_list:
            if code not in candidates:
                raise InputError(
                    f"source {code} has no forget row to train on; there are rows in {given}"
                )
        if self.budget and self.budget > len(candidates):
            raise InputError(
                f"the budget of {self.budget} is above the {len(candidates)} "
                f"language{'s' * (len(candidates) != 1)} given ({given})"
            )
        return len(self.source_list) or self.budget or min(_DEFAULT_BUDGET, len(candidates))


def describe(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].removeprefix('Value error, ')}"
        for fault in error.errors()
    )


def read_settings(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"settings file {path}: {error}") from error
    if (version := values.pop("format", FORMAT)) != FORMAT:
        raise InputError(
            f"settings file {path} has format {version!r}; this release reads {FORMAT}"
        )
    return values
