"""`unsay bench`: the protocols, by name."""

from pathlib import Path
from typing import Any

from unsay.settings import unknown
from unsay.studies.tensor_study import tensor_study

_PROTOCOLS = {"tensor": tensor_study}
_SIZES = ("small", "paper")


def bench(
    name: str, out: str | Path, *, size: str = "small", model: str | Path = "testbed", seed: int = 0
) -> dict[str, Any]:
    """Run a protocol: teach a model invented facts, unlearn some, and measure."""
    if name not in _PROTOCOLS:
        raise unknown("protocol", name, _PROTOCOLS)
    if size not in _SIZES:
        raise unknown("size", size, _SIZES)
    return _PROTOCOLS[name](Path(out), size=size, model=model, seed=seed)
