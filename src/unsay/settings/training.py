"""Settings for unlearning."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator

from unsay.core.errors import InputError
from unsay.settings.fields import (
    AtLeastOne,
    Count,
    LanguageList,
    ModelName,
    Plugin,
    Positive,
    SettingsGroup,
    Share,
    split_codes,
)

FORMER_METHOD = "npo-odds"
"""A run that began with this as the default keeps it, as does a call that tunes only this."""
_WEIGHTS = ("first_layer", "last_layer")
DEFAULT_BETA = 0.3
"""As the setting `beta`, this stands for the method's own. As an option, it is itself."""


class TrainingSettings(SettingsGroup):
    title: ClassVar = "Training"
    fixed_by: ClassVar = {
        "select": (*_WEIGHTS, "scope"),
        "unlearn": (
            *_WEIGHTS, "method", "base", "options", "scope", "repair", "harden", "target",
            "utility_floor", "optimizer", "step_size", "learning_rate", "max_steps", "beta",
            "retain_weight", "batch_size", "weights", "lora_rank",
        ),
    }  # fmt: skip

    method: Plugin = "decoy-level"
    """A name from `unsay list methods`, or your own loss as FILE.py:FUNCTION."""
    base: ModelName = None
    """The model that this one was fine-tuned from, if you have it. It guides the default method."""
    options: str | None = None
    """The method's own options, such as delta=0.1,rho=0.05."""
    scope: LanguageList = None
    """Forget in these languages only, and keep the facts in the others. Default: everywhere."""
    repair: Count = 0
    """After a first pass, unlearn in up to this many more languages, where most is left."""
    harden: bool = False
    """Use the recipe that best resists relearning. Settings that you give take precedence."""
    target: Share = 0.005
    """Methods but the default stop when residual access in the sources is down to this."""
    utility_floor: Share = 0.8
    """The least retained access that training and the verdict accept."""
    optimizer: Literal["auto", "shielded", "adamw"] = "auto"
    """How a gradient becomes a step. Default: the method's own."""
    step_size: Positive = 2.0
    """Sets the length of a step: the fall in loss that the first gradient predicts for it."""
    learning_rate: Positive | None = None
    """AdamW's learning rate. Default: set from the step size."""
    max_steps: AtLeastOne = 60
    """Training stops here at the latest."""
    beta: Positive = DEFAULT_BETA
    """The method's beta, such as NPO's inverse temperature. Unless given, the method's own."""
    retain_weight: Annotated[float, Field(ge=0)] = 1.0
    """Weight of the retain loss against the forget loss."""
    batch_size: AtLeastOne = 36
    """Forget rows in a step. The retain rows, and the rows watched for stopping, scale with it."""
    weights: Literal["feed-forward", "all", "lora"] = "feed-forward"
    """What trains in the chosen layers. LoRA adapters are merged into the saved model."""
    lora_rank: AtLeastOne = 8
    """Rank of the LoRA adapters."""
    first_layer: Share = 0.0
    """Weights train from this fraction of the model's depth on."""
    last_layer: Share = 1.0
    """Weights train up to this fraction of the model's depth."""

    @field_validator("options", mode="before")
    @classmethod
    def _read_options(cls, value: Any) -> Any:
        if isinstance(value, Mapping):
            value = ",".join(f"{name}={option}" for name, option in value.items())
        if isinstance(value, str):
            for pair in filter(None, value.split(",")):
                if not all(map(str.strip, pair.partition("="))):
                    raise InputError(f"{pair!r} is not like name=value")
        return value or None

    @property
    def option_values(self) -> dict[str, str]:
        pairs = (pair.partition("=") for pair in (self.options or "").split(",") if pair)
        return {name.strip().replace("-", "_"): value.strip() for name, _, value in pairs}

    def with_given_beta(self, given: Collection[str]) -> Self:
        """In a form that remembers a `beta` among the names that were `given`."""
        options = self.option_values
        if "beta" not in given or ("options" in given and "beta" in options):
            return self
        options.pop("beta", None)
        if self.beta == DEFAULT_BETA:
            options["beta"] = str(self.beta)
        if options == self.option_values:
            return self
        return self.model_copy(update={"options": self._read_options(options)})

    @property
    def scope_list(self) -> list[str]:
        return split_codes(self.scope)


# On the testbed, a change to the first layers kept the facts out of the hidden states, where one to
# all layers left them readable.
HARDENED: dict[str, Any] = {"last_layer": 0.34, "retain_weight": 4.0, "max_steps": 80}
