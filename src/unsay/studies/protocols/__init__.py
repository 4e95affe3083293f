"""`unsay bench`: the protocols, by name."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from unsay.api.types import Result, StrPath
from unsay.core.errors import InputError, unknown
from unsay.core.files import write_json
from unsay.core.languages import language_codes
from unsay.data.discovery import file_input
from unsay.settings import Settings
from unsay.store.record import InputRef
from unsay.store.run import Run
from unsay.studies.jobs import worker_pool
from unsay.studies.runner import Study


@dataclass(frozen=True)
class Protocol:
    """Its code is `run(study)` in the module of its name, which is imported only when it runs."""

    options: tuple[str, ...] = ()
    """Those of `Study`'s optional fields that it reads. Any other is refused."""
    default_model: str = "testbed"
    single_run: bool = False
    """Whether its folder holds one model's run, and its result is that run's timed summary."""
    sizes: tuple[str, ...] = ("small", "medium", "paper")


_WITHOUT_MEDIUM = ("small", "paper")
_SWEEP = ("methods", "seeds")
_JUDGED = (*_SWEEP, "utility", "judge", "allow_remote")
PROTOCOLS = {
    "tensor": Protocol(single_run=True, sizes=_WITHOUT_MEDIUM),
    "cover": Protocol(("data", "budgets", "seeds")),
    "news": Protocol(("data", "languages"), "distilbert/distilbert-base-multilingual-cased"),
    "methods": Protocol(("data", *_SWEEP), sizes=_WITHOUT_MEDIUM),
    "mu2": Protocol(_JUDGED),
    "cllpu": Protocol(("data", *_JUDGED)),
    "tofu": Protocol(("data", *_SWEEP), "distilbert/distilgpt2", sizes=_WITHOUT_MEDIUM),
}


def bench(
    name: str,
    out: StrPath,
    *,
    size: str = "small",
    model: StrPath | Iterable[StrPath] | None = None,
    seed: int = 0,
    devices: int = 1,
    data: StrPath | None = None,
    **options: Any,
) -> Result:
    """Run a protocol, and write its tables and page. The same call continues one that stopped.

    Args:
        name: `tensor`, `cover`, `news`, `methods`, `mu2`, `cllpu` or `tofu`.
        out: A new folder, or the one that this call began.
        size: `small`; `medium` for `cover`, `news`, `mu2` and `cllpu`; or `paper` for a GPU.
        model: One or more Transformers models, or `testbed`. Default: the protocol's own.
        seed: Seeds the world, teaching and the splits.
        devices: Workers: one a GPU, or sharing the cores.
        data: A facts table for `cover`, `methods` and `cllpu`, a folder of NTREX for `news`, or a
            folder in TOFU's or MUSE's layout for `tofu`.
        **options: `methods` to compare, `seeds` of unlearning, `budgets` of source languages,
            `utility` (SQuAD-layout or Belebele files), `judge` (`aliases`, a model or MODEL@URL),
            `allow_remote` for that judge, and the `languages` of the news. An option that the
            protocol would ignore is refused.

    Returns:
        `notes`, `tables` (each one's rows, by name), and the paths `results` (Markdown) and
        `report`. For `tensor`, the summary that `run` returns, with `teaching` and `seconds`.
    """
    if name not in PROTOCOLS:
        raise unknown("protocol", name, PROTOCOLS)
    if size not in PROTOCOLS[name].sizes:
        raise unknown("size", size, PROTOCOLS[name].sizes)
    if devices < 1:
        raise InputError("devices must be at least 1")
    protocol, folder, inputs = PROTOCOLS[name], Path(out), {}
    if data is not None:
        options["data"], inputs["data"] = Path(data), file_input(Path(data))
    for option in options:
        if option not in protocol.options:
            raise InputError(f"the option {option} has no effect on the protocol {name}")
    model = model or protocol.default_model
    models = list(map(str, [model] if isinstance(model, str | Path) else model))
    if protocol.single_run and len(models) > 1:
        raise InputError(f"the protocol {name} takes one model")
    from unsay.engine.loading import model_input

    inputs |= {f"model {path}": model_input(path) for path in models if Path(path).is_dir()}
    # Other protocols keep a folder for each model, so a later call may add one.
    job = ", ".join([name, size, *(models if protocol.single_run else []), f"seed {seed}"])
    job = ", ".join([job, *language_codes(options.get("languages") or ())])
    with Run.locked(folder, create=True) as run, worker_pool(devices) as pool:
        run.configure(Settings.checked({"seed": seed}), job=InputRef(name=job, hash=job), **inputs)
        with run.stage("prepare"):  # From here on, the folder refuses other inputs.
            pass
        study = Study(folder, size, models, seed, pool, **options)
        result: Result = import_module(f"{__name__}.{name}").run(study)
        if not (protocol.single_run and (folder / "bench.json").exists()):  # Keep its first timing.
            write_json(folder / "bench.json", {"format": 1} | result)
        return result
