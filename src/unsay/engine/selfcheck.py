"""Finding out, on random tokens, which of the fast paths give a model's plain results."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from unsay.core.errors import InputError, first_line
from unsay.core.seeds import stream
from unsay.engine.forward import Batch, Runner, is_out_of_memory
from unsay.engine.generation import Decoder, ModelCacheDecoder, SharedCacheDecoder, UncachedDecoder
from unsay.engine.packing import Tokens
from unsay.engine.precision import upcast_by_layer

_TOLERANCE = 2e-3


class FastPaths(NamedTuple):
    packing_fault: str | None
    """Why packed rows are wrong for this model, or None if they score as plain ones do."""
    decoder: type[Decoder]


_checked: dict[tuple[Any, ...], FastPaths] = {}


def fast_paths(runner: Runner, vocabulary: list[int], max_length: int) -> FastPaths:
    """Checked once an architecture. The runner must compute in fp32, and is set to pack or not."""
    config = runner.model.config
    settings = json.dumps(_without_provenance(config.to_dict()), default=str)
    attention = config.get_text_config()._attn_implementation
    use = (runner.masked, runner.device.type, runner.capacity)
    key = (type(runner.model), settings, attention, *use)
    # Shards need all processes in each call, and one may have met this architecture before.
    if key not in _checked or runner.sharded:
        with torch.no_grad(), upcast_by_layer(runner.model):
            _checked[key] = _check(runner, vocabulary, max_length)
    runner.packed = not _checked[key].packing_fault
    return _checked[key]


def _without_provenance(config: dict[Any, Any]) -> dict[Any, Any]:
    return {
        name: _without_provenance(value) if isinstance(value, dict) else value
        for name, value in config.items()
        if name not in ("_name_or_path", "architectures", "dtype", "transformers_version")
    }


def _check(runner: Runner, vocabulary: list[int], max_length: int) -> FastPaths:
    sequences = _random_sequences(runner, vocabulary, max_length)
    runner.packed = True
    fault = _packing_fault(runner, sequences)
    runner.packed = not fault
    if runner.masked:
        return FastPaths(fault, UncachedDecoder)
    if fault:
        _require_causal(runner, sequences[0])
    candidates: list[type[Decoder]] = [] if fault else [SharedCacheDecoder]
    candidates.append(ModelCacheDecoder)
    working = (kind for kind in candidates if _decodes(kind, runner, sequences))
    return FastPaths(fault, next(working, UncachedDecoder))


def _random_sequences(runner: Runner, vocabulary: list[int], max_length: int) -> list[Tokens]:
    """They fill a row: a window counted in indices fails only far into one."""
    random = stream(0, "self-check")
    length = min(12, max_length - 4)
    root = random.choice(vocabulary, length // 2).tolist()
    count = runner.capacity // length if runner.masked else runner.capacity * 2 // length - 2
    return [
        (*root, *random.choice(vocabulary, length - len(root) - index % 2).tolist())
        for index in range(max(3, count))
    ]


def _attempt(work: Callable[[], Tensor]) -> Tensor | str:
    """The result, or why the model rejects the call. A lack of memory says nothing of the model."""
    try:
        return work()
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return first_line(error)


def _logits(runner: Runner, batch: Batch, index: int, positions: slice) -> Tensor:
    return runner.run(batch.inputs, batch.paths[index][positions])[0]


def _plain(runner: Runner, sequence: Tokens, positions: slice) -> Tensor:
    logits = _attempt(lambda: _logits(runner, next(runner.plain_batches([sequence])), 0, positions))
    if isinstance(logits, str):
        raise InputError(f"this {type(runner.model).__name__} does not run on text: {logits}")
    return logits


def _gap(first: Tensor, second: Tensor) -> float:
    return float((first.log_softmax(-1) - second.log_softmax(-1)).abs().max())


def _packing_fault(runner: Runner, sequences: Sequence[Tokens]) -> str | None:
    if not runner.attention_only:
        return "it has layers that a tree mask cannot steer"
    batch, ending = next(runner.batches(sequences)), slice(-2, None)
    last = list(batch.paths)[-1]
    packed = _attempt(lambda: _logits(runner, batch, last, ending))
    if isinstance(packed, str):
        return f"it rejects a tree mask ({packed})"
    gap = _gap(packed, _plain(runner, sequences[last], ending))
    return None if gap <= _TOLERANCE else f"packed and plain scores differ by {gap:.2g}"


def _require_causal(runner: Runner, sequence: Tokens) -> None:
    """Some models of images and text read their whole input at once, and would see the answer."""
    other = (*sequence[:2], *sequence[:1:-1][1:], sequence[0])
    if _gap(*(_plain(runner, tokens, slice(2)) for tokens in (sequence, other))) > _TOLERANCE:
        raise InputError(
            f"this {type(runner.model).__name__} reads ahead, so cannot be scored left to right"
        )


def _decodes(kind: type[Decoder], runner: Runner, sequences: Sequence[Tokens]) -> bool:
    """Whether two steps, at the second of which a row leaves, end as one plain pass does."""
    first, second = sequences[0], sequences[2 if kind.equal_lengths else 1]

    def decoded() -> Tensor:
        decoder = kind(runner, [first, second])
        decoder.prefill()
        decoder.step([0, 1], list(first[:2]))
        return decoder.step([1], [first[2]])

    if isinstance(logits := _attempt(decoded), str):
        return False
    return _gap(logits, _plain(runner, (*second, *first[1:3]), slice(-1, None))) <= _TOLERANCE
