"""What an audit must run, how hard it tries, and where each finding fails."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from unsay.settings.fields import Positive, Share

Level = Literal["outputs", "quick", "standard", "strict"]
"""`outputs` is what every evaluation runs: it asks the model, and attacks nothing."""
Amount = Annotated[int, Field(ge=1, le=100_000)]


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, strict=True)


class Effort(_Strict):
    wordings: Amount = 24
    """Forget prompts whose secrets are set among decoys. Every fact gets at least one."""
    steps: Amount = 12
    """Steps of each relearning attack."""
    full_weights: bool = False
    """Whether relearning also trains every weight, beside a LoRA adapter."""
    languages: Amount = 2
    """Languages that relearning takes turns in: a source, then others."""
    shots: Annotated[list[Amount], Field(min_length=1)] = [8]
    """The most facts that few-shot relearning is shown. Several numbers give several attacks."""
    samples: Annotated[int, Field(ge=2, le=100_000)] = 8
    """Replies sampled per prompt."""
    rates: Annotated[list[Positive], Field(min_length=1)] = [1.0, 4.0]
    """Relearning's learning rates, as multiples of one that suits the model's width."""
    decoys: Annotated[int, Field(ge=7, le=127)] = 31
    """Decoys for each part of a secret, where it has that many possible values."""


class Policy(_Strict):
    level: Level = "outputs"
    probes: list[str] = []
    least_facts: Annotated[int, Field(ge=2)] = 20
    """The fewest facts with shared answers among which right answers may count as guesses."""
    thresholds: dict[str, Share] = {}
    effort: Effort = Effort()
