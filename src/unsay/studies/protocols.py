"""`unsay bench`: the protocols, by name."""

import inspect
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

from unsay.core.errors import InputError, unknown
from unsay.core.files import write_json
from unsay.data.identity import file_input
from unsay.settings import Settings
from unsay.store.record import InputRef
from unsay.store.run import Run
from unsay.studies.study import Study

# Each is `NAME_study(study, **options)` in the module `NAME_study`, imported only when it runs.
PROTOCOLS = ("tensor", "cover", "news", "methods", "mu2", "cllpu", "tofu")
_SIZES = ("small", "paper")


def bench(
    name: str,
    out: str | Path,
    *,
    size: str = "small",
    model: str | Path | Iterable[str | Path] | None = None,
    seed: int = 0,
    devices: int = 1,
    data: str | Path | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Run a protocol. The same call continues one that was cut short."""
    if name not in PROTOCOLS:
        raise unknown("protocol", name, PROTOCOLS)
    if size not in _SIZES:
        raise unknown("size", size, _SIZES)
    if devices < 1:
        raise InputError("devices must be at least 1")
    module = import_module(f"unsay.studies.{name}_study")
    protocol = getattr(module, f"{name}_study")
    inputs = {} if data is None else {"data": file_input(Path(data))}
    options |= {} if data is None else {"data": Path(data)}
    for option in set(options) - set(inspect.signature(protocol).parameters):
        raise InputError(f"the option {option} has no effect on the protocol {name}")
    model = model or getattr(module, "MODEL", "testbed")
    models = list(map(str, [model] if isinstance(model, str | Path) else model))
    for one in (one for one in models if Path(one).is_dir()):
        from unsay.engine.loading import model_input

        inputs[f"model {one}"] = model_input(one)
    # The tensor study keeps one model's run in its folder; the others keep a folder per model.
    job = ", ".join([name, size, *(models if name == "tensor" else []), f"seed {seed}"])
    with Run.locked(Path(out), create=True) as run:
        run.configure(Settings.checked({"seed": seed}), job=InputRef(name=job, hash=job), **inputs)
        with run.stage("prepare"):  # From here on, the folder refuses other inputs.
            pass
        result: dict[str, Any] = protocol(Study(Path(out), size, models, seed, devices), **options)
        if name != "tensor" or not (Path(out) / "bench.json").exists():  # Keep its first timing.
            write_json(Path(out) / "bench.json", {"format": 1} | result)
        return result
