"""Settings for how a model is run."""

from typing import ClassVar, Literal

from unsay.settings.fields import AtLeastOne, Group

HARDWARE = frozenset({"devices", "fsdp", "batch_tokens", "gradient_checkpointing"})
"""Settings that a run directory does not keep, so that it can resume on other hardware."""


class Computing(Group):
    fixed_by: ClassVar = dict.fromkeys(
        ("before", "select", "unlearn", "after", "teach"), ("system_prompt", "precision")
    )

    system_prompt: str | None = None
    """Replaces the chat template's own system prompt."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where the model runs."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Precision of compute. Weights stay in fp32."""
    devices: AtLeastOne = 1
    """Processes that share the queries: one a GPU, or dividing the cores."""
    fsdp: bool = False
    """Shard the model over the devices, where it does not fit on one. The host holds it whole."""
    batch_tokens: AtLeastOne | None = None
    """The most tokens in a forward pass. Default: what suits the device and fits its memory."""
    gradient_checkpointing: bool = False
    """Recompute activations to save memory. Default: only after memory runs out."""
    export_dtype: Literal["original", "fp32"] = "original"
    """Number format of the unlearned model as saved, and so as measured."""
