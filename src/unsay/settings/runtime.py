"""Settings for how a model is reached: on a device, or at an endpoint."""

import json
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator

from unsay.settings.fields import AtLeastOne, Count, Positive, SettingsGroup

HARDWARE = frozenset({"devices", "fsdp", "batch_tokens", "gradient_checkpointing"})
"""Settings that a run directory does not keep, so that it can resume on other hardware."""


class DeviceSettings(SettingsGroup):
    title: ClassVar = "Hardware"
    fixed_by: ClassVar = dict.fromkeys(
        ("before", "select", "unlearn", "after", "teach"), ("system_prompt", "precision")
    )

    system_prompt: str | None = None
    """Replaces the chat template's own system prompt."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where the model runs."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Precision of compute. Weights that train are in fp32."""
    devices: AtLeastOne = 1
    """Processes that share the queries: one a GPU, or dividing the cores."""
    fsdp: bool = False
    """Shard the model over the devices, where it does not fit on one."""
    batch_tokens: AtLeastOne | None = None
    """The most tokens in a forward pass. Default: what suits the device and fits its memory."""
    gradient_checkpointing: bool = False
    """Recompute activations to save memory. Default: only after memory runs out."""
    export_dtype: Literal["original", "fp32"] = "original"
    """Number format of the unlearned model as saved, and so as measured."""


_OUR_FIELDS = {"model", "messages", "stream", "n", "temperature", "seed"}
_OUR_FIELDS |= {"max_tokens", "max_completion_tokens"}


def _read_fields(value: Any) -> str | None:
    """Kept as JSON text, since TOML has no null."""
    if value is None:
        return None
    try:
        fields = json.loads(value) if isinstance(value, str) else value
        text = json.dumps(fields, sort_keys=True, allow_nan=False)
    except (TypeError, ValueError):
        fields = None
    if not isinstance(fields, dict):
        raise ValueError('must be a JSON object, such as {"reasoning_effort": "none"}')
    if taken := sorted(fields.keys() & _OUR_FIELDS):
        raise ValueError(f"{taken[0]} is set by unsay itself")
    return text


class EndpointSettings(SettingsGroup):
    title: ClassVar = "Endpoints"
    fixed_by: ClassVar = dict.fromkeys(("before", "after"), ("replies_only", "request_fields"))

    allow_remote: bool = False
    """Allow facts to be sent to an endpoint that is not on this machine."""
    replies_only: bool = False
    """Ask an endpoint for no log-probabilities, even if it gives them."""
    concurrency: AtLeastOne = 4
    """Requests to an endpoint that may be open at once."""
    retries: Count = 2
    """Further tries after a timeout or a server error. A rate limit is waited out."""
    request_timeout: Positive = 120
    """Seconds to wait for an endpoint's reply."""
    max_requests: AtLeastOne = 20_000
    """The most requests that one command may send to an endpoint, retries included."""
    request_fields: Annotated[str | None, BeforeValidator(_read_fields)] = None
    """More fields for each chat request, as JSON, such as {"reasoning_effort": "none"}."""
