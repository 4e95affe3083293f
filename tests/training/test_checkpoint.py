from types import SimpleNamespace

import pytest
import torch

from unsay.core.errors import UnsayError
from unsay.training import checkpoint


@pytest.fixture
def saver(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    return checkpoint.Checkpoint(tmp_path / "checkpoint.pt", {"w": torch.rand(100, 100)})


@pytest.mark.parametrize("length", [0, 10, 20_000, -10])
def test_a_cut_file_is_named_and_changes_no_weight(saver, length):
    saver.save_if_due({"step": 1})
    saver.path.write_bytes(saver.path.read_bytes()[:length])
    saver.weights["w"].zero_()
    with pytest.raises(UnsayError, match=r"checkpoint\.pt is damaged.*delete it"):
        saver.restore()
    assert not saver.weights["w"].any()


def test_a_slow_save_puts_off_the_next(tmp_path, monkeypatch):
    clock = SimpleNamespace(monotonic=iter([0, 60, 90, 689, 690, 691]).__next__)
    monkeypatch.setattr(checkpoint, "time", clock)
    saver, saved = checkpoint.Checkpoint(tmp_path / "checkpoint.pt", {}), []
    for step in range(3):
        saver.save_if_due({"step": step})
        saved.append(saver.restore()["step"])
    assert saved == [0, 0, 2]
