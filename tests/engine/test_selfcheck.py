import pytest
import torch

from tests import tiny
from unsay.core.errors import InputError
from unsay.engine import selfcheck
from unsay.engine.engine import Engine
from unsay.engine.forward import Runner
from unsay.engine.generation import ModelCacheDecoder, SharedCacheDecoder


@pytest.fixture
def calls(monkeypatch):
    """The options of each forward call, in a process that has checked nothing yet."""
    seen, run = [], Runner.run

    def counted(*arguments, **options):
        seen.append(options)
        return run(*arguments, **options)

    monkeypatch.setattr(selfcheck, "_checked", {})
    monkeypatch.setattr(Runner, "run", counted)
    return seen


@pytest.mark.parametrize("kind", ["llama", "bloom"])
def test_an_architecture_is_checked_once(calls, kind):
    first = tiny.engine(kind)
    count = len(calls)
    first.model.config._name_or_path = "elsewhere"
    second = Engine(first.model, first.tokenizer)
    assert len(calls) == count > 0
    assert (second.runner.packed, second.notes) == (first.runner.packed, first.notes)
    first.model.config.sliding_window = 4
    Engine(first.model, first.tokenizer)
    assert len(calls) > count


@pytest.mark.parametrize("failing_call", [0, 2])
def test_a_lack_of_memory_is_not_taken_for_a_rejected_mask(calls, monkeypatch, failing_call):
    run = Runner.run

    def failing(*arguments, **options):
        result = run(*arguments, **options)
        if len(calls) == failing_call + 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return result

    monkeypatch.setattr(Runner, "run", failing)
    engine = tiny.engine("llama")
    assert (engine.notes, engine._decoder, engine.runner.capacity) == ([], SharedCacheDecoder, 64)


def test_a_cache_that_gives_other_logits_is_not_used(calls, monkeypatch):
    monkeypatch.setattr(SharedCacheDecoder, "step", lambda self, *_: self.prefill()[:1])
    assert tiny.engine("llama")._decoder is ModelCacheDecoder


def test_a_model_that_reads_ahead_is_refused(calls):
    with pytest.raises(InputError, match="reads ahead"):
        Engine(tiny.engine("bert").model, tiny.tokenizer())
