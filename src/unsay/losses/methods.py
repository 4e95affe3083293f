"""A method is a forget loss, a retain loss and a way to step, under a name."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch import Tensor

from unsay.core import plugins
from unsay.core.errors import InputError, unknown
from unsay.losses.base import needs_of, options_of
from unsay.losses.forget import (
    altpo,
    ascent,
    cross_entropy_unlearning,
    hardest_share,
    idk_dpo,
    logit_margin,
    npo,
    npo_odds,
    rmu_forget,
    satimp,
    simnpo,
    soft_maximum,
    undial,
    wga,
)
from unsay.losses.levels import decoy_level
from unsay.losses.retain import kl_retain, lingtea_retain, negative_log_likelihood, rmu_retain
from unsay.settings import Settings
from unsay.settings.training import DEFAULT_BETA

Loss = Callable[..., Tensor]

_DUAL = {"multiplier": 100.0, "dual_rate": 5.0, "epsilon": 0.3}
_ABOVE_ZERO = (
    "rate",
    "rank",
    "ridge",
    "beta",
    "temperature",
    "share",
    "strength",
    "components",
    "alternatives",
)


@dataclass(frozen=True)
class Method:
    summary: str
    forget: Loss
    retain: Loss | None = negative_log_likelihood
    reduce: Loss | None = None
    """From the whole step's forget losses to one value. None is their mean."""
    optimizer: str = "adamw"
    alternates: bool = False
    """Forget epochs and retain epochs take turns, instead of sharing each step."""
    options: Mapping[str, Any] = field(default_factory=dict)
    prefers_decoys: bool = False
    """`Scores.refusal` holds wrong answers, of which each row has the option `alternatives`."""

    @property
    def single_step(self) -> bool:
        """Whether the whole update is one step on all rows, as RepSelect's is."""
        return self.optimizer == "collapsed"

    @property
    def defaults(self) -> dict[str, Any]:
        """Every option. `rho` above 0 makes any method sharpness-aware."""
        parts = filter(None, (self.forget, self.retain, self.reduce))
        declared = {name: value for part in parts for name, value in options_of(part).items()}
        return (
            declared | ({} if self.optimizer == "subspace" else {"rho": 0.0}) | dict(self.options)
        )

    def bound(self, part: Loss) -> Loss:
        """One of the method's losses, with its options filled in."""
        values = self.defaults
        return partial(part, **{name: values[name] for name in options_of(part)})


_GD = Method("Gradient ascent, with descent on the retain rows", ascent)
METHODS = {
    "decoy-level": Method(
        "Each identifying token to the level of its decoys (default)",
        decoy_level,
        None,
        optimizer="subspace",
        options={"rate": 0.06, "rank": 128, "ridge": 0.1, "reply": True, "pseudonym": True},
    ),
    "npo-odds": Method("NPO on the secret's log-odds", npo_odds, optimizer="shielded"),
    "npo": Method("Negative preference optimisation", npo, optimizer="shielded"),
    "ga": Method("Gradient ascent alone", ascent, None),
    "gd": _GD,
    "gagdr": replace(_GD, summary="Another name for gd"),
    "ga-kl": Method("Gradient ascent, with KL to the original on retain rows", ascent, kl_retain),
    "simnpo": Method("NPO per token, with no reference", simnpo),
    "baldro-g-npo": Method("NPO on the best-remembered half", npo, reduce=hardest_share),
    "baldro-g-simnpo": Method("SimNPO on the best-remembered half", simnpo, reduce=hardest_share),
    "baldro-dv-npo": Method("The soft maximum of NPO's losses", npo, reduce=soft_maximum),
    "baldro-dv-simnpo": Method("The soft maximum of SimNPO's losses", simnpo, reduce=soft_maximum),
    "lingtea": Method(
        "Ascent, alternating with teaching by the original",
        ascent,
        lingtea_retain,
        alternates=True,
    ),
    "rmu": Method("Hidden states steered to a random vector", rmu_forget, rmu_retain),
    "idk-dpo": Method("A refusal preferred to the answer", idk_dpo),
    "ceu": Method("Cross-entropy to all but the right token", cross_entropy_unlearning, None),
    "pdu": Method("Flat logits, with the retain loss as a constraint", logit_margin, options=_DUAL),
    "npo-sam": Method("Sharpness-aware NPO", npo, options={"rho": 0.01}),
    "undial": Method("Distillation from the original, with the right token lowered", undial, None),
    "wga": Method("Ascent, weighted towards the tokens that are still likely", wga),
    "satimp": Method("Ascent, weighted towards tokens that are likely but not certain", satimp),
    "altpo": Method(
        "Plausible wrong answers preferred to the answer",
        altpo,
        options={"alternatives": 5},
        prefers_decoys=True,
    ),
    "repselect": Method(
        "One step of ascent, less what it shares with the retain gradient",
        ascent,
        None,
        optimizer="collapsed",
        options={"strength": 2.5, "components": 512},
    ),
}


def method_for(settings: Settings) -> Method:
    """The method that the settings name, with their options in place of its defaults."""
    method = plugins.load("method", settings.method, METHODS)
    if not isinstance(method, Method):
        method = Method(method.__doc__ or "", method, optimizer="shielded")
    if "refusal" in (needs := needs_of(method.forget)) and needs - {"refusal", "reference"}:
        raise InputError(f"{settings.method}: a loss on refusals gets only log-probabilities")
    if method.single_step and (settings.optimizer != "auto" or settings.learning_rate):
        raise InputError(
            f"{settings.method} takes one step of its own, with no --optimizer or "
            "--learning-rate; set its length with --options strength=NUMBER"
        )
    if method.optimizer == "subspace" and (settings.optimizer != "auto" or settings.learning_rate):
        raise InputError(
            f"{settings.method} has an optimizer of its own, with no --optimizer or "
            "--learning-rate; use --step-size"
        )
    given: dict[str, Any] = dict(settings.option_values)
    defaults = method.defaults
    if settings.beta != DEFAULT_BETA:
        given.setdefault("beta", settings.beta)
    elif "beta" not in defaults and given.get("beta") == str(DEFAULT_BETA):
        del given["beta"]  # A setting at its default is accepted with any method.
    for name, value in given.items():
        if name not in defaults:
            raise unknown(f"option of {settings.method}", name, defaults)
        given[name] = _read_option(name, value, defaults[name])
    optimizer = method.optimizer if settings.optimizer == "auto" else settings.optimizer
    if settings.learning_rate and optimizer != "adamw":
        raise InputError("--learning-rate needs --optimizer adamw; else use --step-size")
    return replace(method, optimizer=optimizer, options=defaults | given)


def _read_option(name: str, value: Any, default: Any) -> Any:
    if isinstance(default, str):
        return value
    if isinstance(default, bool):
        if value.casefold() not in ("true", "false"):
            raise InputError(f"the option {name} must be true or false, not {value!r}")
        return value.casefold() == "true"
    try:
        number = float(value)
    except ValueError:
        raise InputError(f"the option {name} must be a number, not {value!r}") from None
    if not math.isfinite(number) or (name in _ABOVE_ZERO and number <= 0):
        raise InputError(f"the option {name} cannot be {value}")
    return int(number) if isinstance(default, int) and number.is_integer() else number
