"""Going back to the last weights that kept to the utility floor, without a copy of them."""

from itertools import chain, repeat

import pytest
import torch

from tests import tiny
from tests.losses.test_methods import QUERIES
from unsay.engine.weights import snapshot
from unsay.settings import Settings
from unsay.store.run import Run
from unsay.training import checkpoint
from unsay.training.data import UnlearningData
from unsay.training.unlearn import unlearn

LIMITS = {"known_threshold": 1e-9, "target": 0}
METHODS = {
    "default": ({}, 4),
    "default with LoRA": ({"weights": "lora"}, 4),
    "projected": ({"method": "npo-odds"}, 1),
    "AdamW": ({"method": "npo", "optimizer": "adamw"}, 1),
}
"""Settings, and the steps between validations."""


def trained(path, monkeypatch, retained, kind="llama", **settings):
    """The weights after a run whose validations find these retained accesses."""
    accesses, engine = iter(retained), tiny.engine(kind)
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(UnlearningData, "retained_access", lambda _: next(accesses))
    with Run.locked(path, create=True) as run:
        run.configure(Settings(**LIMITS, **settings))
        unlearn(run, engine, QUERIES, ["eng_Latn"], lambda *_: [])
    return snapshot(engine.parameters())


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
@pytest.mark.parametrize("method", METHODS)
def test_steps_below_the_floor_are_undone(tmp_path, monkeypatch, method, kind):
    settings, steps = METHODS[method]
    kept, undone, further = (
        trained(tmp_path / name, monkeypatch, accesses, kind, max_steps=count * steps, **settings)
        for name, accesses, count in (
            ("kept", [1], 1),
            ("undone", [1, 0, 0], 3),
            ("further", [1, 1], 2),
        )
    )
    torch.testing.assert_close(undone, kept, atol=1e-6, rtol=0)
    assert max((further[name] - kept[name]).abs().max() for name in kept) > 1e-4


def interrupted(path, monkeypatch):
    """Returns the checkpoint of step 7, three steps after the last validation."""

    def interruption():
        raise KeyboardInterrupt
        yield

    with pytest.raises(KeyboardInterrupt):
        trained(path, monkeypatch, chain([1], interruption()), max_steps=8)
    return path / "private" / "checkpoint.pt"


@pytest.mark.parametrize("stored_copy", [False, True])
def test_a_resumed_run_undoes_steps_from_before_it(tmp_path, monkeypatch, stored_copy):
    kept = trained(tmp_path / "kept", monkeypatch, [1], max_steps=4)
    path = interrupted(tmp_path / "cut", monkeypatch)
    saved = torch.load(path)
    assert not saved["state"]["safe"]
    if stored_copy:  # As earlier releases wrote it.
        saved["state"]["safe"] = {name: kept[name] for name in saved["weights"]}
        del saved["state"]["optimizer"]["moved"]
        torch.save(saved, path)
    resumed = trained(tmp_path / "cut", monkeypatch, repeat(0), max_steps=8)
    torch.testing.assert_close(resumed, kept, atol=1e-6, rtol=0)
