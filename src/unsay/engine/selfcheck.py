"""Proof, on the loaded model, that the fast paths give the plain path's results."""

import torch

from unsay.core.errors import first_line
from unsay.core.seeds import stream
from unsay.engine.forward import Batch, Runner
from unsay.engine.generation import Request, decode
from unsay.engine.packing import Tokens

_TOLERANCE = 2e-3


def _sequences(runner: Runner, ordinary: list[int], max_length: int) -> list[Tokens]:
    """Enough to fill a row, since a window counted in places only fails far from the root."""
    random = stream(0, "self-check")
    length = min(12, max_length - 4)
    root = random.choice(ordinary, length // 2).tolist()
    count = max(
        3, runner.capacity // length if runner.masked else runner.capacity * 2 // length - 2
    )
    return [
        (*root, *random.choice(ordinary, length - len(root) - index % 2).tolist())
        for index in range(count)
    ]


def _last_log_probabilities(runner: Runner, batch: Batch, index: int) -> torch.Tensor:
    return runner.run(batch.inputs, batch.paths[index][-2:])[0].log_softmax(-1)


@torch.no_grad()
def packing_fault(runner: Runner, ordinary: list[int], max_length: int) -> str | None:
    """Why packed rows are wrong for this model, or None if they are right."""
    if not runner.attention_only:
        return "it has layers that a tree mask cannot steer"
    sequences = _sequences(runner, ordinary, max_length)
    try:
        batch = next(runner.batches(sequences))
        last = list(batch.paths)[-1]
        packed = _last_log_probabilities(runner, batch, last)
    except Exception as error:
        return f"it rejects a tree mask ({first_line(error)})"
    plain = _last_log_probabilities(runner, next(runner.plain_batches([sequences[last]])), 0)
    gap = float((packed - plain).abs().max())
    return None if gap <= _TOLERANCE else f"packed and plain scores differ by {gap:.2g}"


def cache_works(runner: Runner, ordinary: list[int], max_length: int) -> bool:
    requests = [Request(prompt, 3) for prompt in _sequences(runner, ordinary, max_length)[:2]]
    try:
        cached = decode(runner, requests, set(), cached=True)
    except Exception:
        return False
    return cached == decode(runner, requests, set(), cached=False)
