"""All that the rest of the package does inside a model: train, change and observe it.

Layers are numbered as in `Engine.token_states`: 0 is the embeddings, and n is block n's output.
While a hook is set, processes do not share their queries: each computes them all.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.functional import pad
from transformers.pytorch_utils import Conv1D

from unsay.core.errors import InputError
from unsay.engine import low_rank, shards
from unsay.engine.distributed import data_parallel
from unsay.engine.distributed.data_parallel import Objective, Result
from unsay.engine.distributed.fsdp import whole_weights
from unsay.engine.engine import Engine, scored_indices
from unsay.engine.experts import ExpertWeight, find_experts, is_expert_stack
from unsay.engine.precision import downcast_unchanged, upcast
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import (
    OriginalWeights,
    assign,
    feed_forward_weights,
    find_blocks,
    layer_matrices,
    layer_of,
    snapshot,
    text_weights,
)

_QUANTIZATION_GROUP = 64
_SAMPLED_LOGITS = 256


@contextmanager
def trainable(
    engine: Engine, layers: tuple[float, float] | None, *, feed_forward: bool = True
) -> Iterator[dict[str, Parameter]]:
    """Turn gradients on for some weights, and yield those by name, in fp32.

    `layers` is a range in fractions of the model's depth, or None for every weight. Of those
    layers the feed-forward matrices train, or without `feed_forward` all matrices.
    """
    if layers is None or (layers == (0, 1) and not feed_forward):
        weights = text_weights(engine.model)
    else:
        weights = (feed_forward_weights if feed_forward else layer_matrices)(engine.model, layers)
    engine.trained.update(weights)
    engine.runner.copies.clear(weights.values())
    formats = upcast(weights.values())
    try:
        for weight in weights.values():
            weight.requires_grad_()
        yield weights
    finally:
        engine.model.requires_grad_(False).zero_grad()
        engine.runner.copies.clear(weights.values())
        downcast_unchanged(formats)


@contextmanager
def lora(
    engine: Engine, layers: tuple[float, float], rank: int, seed: int
) -> Iterator[dict[str, Parameter]]:
    """Yield new LoRA adapters on those layers' linear maps and experts. Leaving merges them."""
    from peft import LoraConfig, LoraModel
    from peft.tuners.lora import LoraLayer

    model = engine.model
    matrices = layer_matrices(model, layers)
    transposed = linear_weights(engine, matrices)
    stacks = [name for name, weight in matrices.items() if is_expert_stack(name, weight)]
    config = LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=[name.rpartition(".")[0] for name in transposed],
        target_parameters=stacks or None,
        fan_in_fan_out=any(transposed.values()),
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        tuner = LoraModel(model, config, "unsay")
    adapters = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    upcast(adapters.values())
    try:
        yield adapters
    finally:
        engine.trained.update(matrices)
        engine.runner.copies.clear(matrices.values())
        formats = upcast(matrices.values())
        for block in find_blocks(model) or [model]:
            with whole_weights(block):
                for layer in block.modules():
                    if isinstance(layer, LoraLayer):
                        layer.merge()
        tuner.unload()
        downcast_unchanged(formats)
        vars(model).pop("peft_config", None)
        model.eval().requires_grad_(False).zero_grad()


@contextmanager
def frozen(engine: Engine) -> Iterator[None]:
    """Gradients off for every weight. On leaving they are cleared, and on again where they were."""
    training = [weight for weight in engine.model.parameters() if weight.requires_grad]
    try:
        engine.model.requires_grad_(False)
        yield
    finally:
        engine.zero_grad()
        engine.runner.copies.clear(training)
        for weight in training:
            weight.requires_grad_()


def linear_weights(engine: Engine, names: Iterable[str]) -> dict[str, bool]:
    """Those that are a linear map's matrix, each with whether it is stored as [in, out]."""
    return {
        name: isinstance(module, Conv1D)
        for name in names
        if isinstance(module := _module_of(engine, name), torch.nn.Linear | Conv1D)
        and engine.model.get_parameter(name).ndim == 2
    }


def output_matrices(engine: Engine, names: Iterable[str]) -> list[tuple[int, str]]:
    """Layers in order, each with the last of these matrices whose output has the model's width."""
    last = {
        block + 1: name
        for name, transposed in linear_weights(engine, names).items()
        if (block := layer_of(name)) is not None and "lora_" not in name and "expert" not in name
        if engine.model.get_parameter(name).shape[transposed] == engine.config.hidden_size
    }
    return sorted(last.items())


def expert_weights(engine: Engine, names: Iterable[str]) -> dict[str, ExpertWeight]:
    """Those that hold a matrix for each expert of a layer."""
    return find_experts(engine.model, names)


def backward(
    engine: Engine,
    examples: Sequence[TokenizedExample],
    objective: Objective[Result],
    needs: Set[str],
    original: OriginalWeights | None,
) -> list[Result]:
    """Add the gradient of `objective`, summed over forward calls, to the trainable weights.

    A call that fails adds nothing, so it can be repeated. For the rest, see `Engine.score_batches`.

    Returns:
        The objective's result for each example, whichever process computed it.
    """
    earlier = {w: w.grad for w in engine.model.parameters() if w.grad is not None}
    for weight in earlier:
        weight.grad = None
    try:
        return data_parallel.backward(engine, examples, objective, needs, original)
    except BaseException:
        engine.zero_grad()
        raise
    finally:
        for weight, grad in earlier.items():
            weight.grad = grad if weight.grad is None else grad.add_(weight.grad)


def projected_grads(
    engine: Engine, bases: Mapping[str, Tensor]
) -> AbstractContextManager[dict[str, Tensor]]:
    """See `low_rank.projected_grads`."""
    return low_rank.projected_grads(engine.model, bases, engine.group)


@contextmanager
def quantized(engine: Engine, bits: int) -> Iterator[None]:
    """The model with its layers' matrices rounded to `bits`. On leaving, they are restored."""
    weights = layer_matrices(engine.model, (0, 1))
    exact = snapshot(weights)
    try:
        for weight in weights.values():
            shards.copy_into(weight, round_to_nearest(shards.whole(weight).float(), bits))
        yield
    finally:
        assign(weights, exact)


def round_to_nearest(weight: Tensor, bits: int) -> Tensor:
    """Symmetric quantization, with a scale for each group of neighbouring weights."""
    size = _QUANTIZATION_GROUP
    groups = pad(weight.flatten(), (0, -weight.numel() % size)).view(-1, size)
    scale: Tensor = groups.abs().amax(1, keepdim=True).clamp(min=1e-12) / (2 ** (bits - 1) - 1)
    return (groups / scale).round_().mul_(scale).flatten()[: weight.numel()].view_as(weight)


def has_blocks(engine: Engine) -> bool:
    """Whether the model's blocks can be found, as the logit lens and steering need."""
    return find_blocks(engine.model) is not None


@contextmanager
def logit_lens(
    engine: Engine, layer: int, transform: Callable[[Tensor], Tensor] | None = None
) -> Iterator[None]:
    """The model with its final norm and head reading an earlier layer, at every position.

    Args:
        engine: The model.
        layer: Whose hidden states replace the last block's output.
        transform: Applied to them first. From and to [..., width], on the model's device.
    """
    pending: list[Tensor] = []

    def keep(states: Tensor) -> Tensor:
        pending[:] = [states.clone()]  # A later block may add to them in place.
        return states

    def substitute(states: Tensor) -> Tensor:
        if not transform:
            return pending.pop().to(states)
        return _alone(engine, states, transform(engine.runner.active_stream(pending.pop())))

    with (
        _editing(engine, engine.config.num_hidden_layers, substitute),
        _editing(engine, layer, keep),
    ):
        yield


def block_outputs(
    engine: Engine, examples: Sequence[TokenizedExample], layers: Iterable[int]
) -> dict[int, Tensor]:
    """Per layer, its states at every position: [tokens, width], before any final norm."""
    seen: dict[int, list[Tensor]] = {layer: [] for layer in layers}

    def record(layer: int, states: Tensor) -> Tensor:
        seen[layer].append(engine.runner.active_stream(states).flatten(0, -2).float().clone())
        return states

    with ExitStack() as hooks:
        for layer in seen:
            hooks.enter_context(_editing(engine, layer, partial(record, layer)))
        engine.states(examples)
    return {layer: torch.cat(parts) for layer, parts in seen.items()}


@torch.no_grad()
def head_logits(engine: Engine, states: Tensor) -> Tensor:
    """The logit lens on stored states [count, width]: logits [count, vocabulary], on the CPU."""
    tokens = engine.runner.tensor([[0]] * len(states))
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    substitute = partial(_alone, engine, active=states[:, None])
    with _editing(engine, engine.config.num_hidden_layers, substitute):
        return engine.runner.run(inputs, list(range(len(states))))[0].cpu()


def head_rows(engine: Engine, tokens: Tensor) -> Tensor:
    """The output head's rows for these tokens: [..., width]."""
    weight: Tensor = engine.model.get_output_embeddings().weight
    return weight.detach()[tokens.to(weight.device)].float()


@torch.no_grad()
def final_gain(engine: Engine) -> Tensor:
    """What the final norm, and any scaling of the logits, multiply each coordinate by.

    It is measured, since families store both in different ways.
    """
    signs = 1.0 - 2 * (torch.arange(engine.config.hidden_size, device=engine.runner.device) % 2)
    substitute = partial(_alone, engine, active=torch.stack([signs, -signs])[:, None])
    tokens = engine.runner.tensor([[0], [0]])
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    with _editing(engine, engine.config.num_hidden_layers, substitute):
        logits, output = engine.runner.run(inputs, [0, 1], output_hidden_states=True)
    normed = engine.runner.active_stream(output.hidden_states[-1])[:, 0].float()
    change, count = normed[0] - normed[1], min(logits.shape[1], _SAMPLED_LOGITS)
    unscaled = head_rows(engine, torch.arange(count)) @ change
    gain: Tensor = change * signs / 2 * ((logits[0] - logits[1])[:count] / unscaled).nanmedian()
    return gain


def steered(
    engine: Engine, layer: int, vector: Tensor, *, scored_only: bool = False
) -> AbstractContextManager[None]:
    """The model with a vector [width] added to a layer's output.

    It is added at every position, or with `scored_only` where an answer's token is predicted.
    Examples of one call that share a prefix also share what is added within it.
    """

    def add(states: Tensor) -> Tensor:
        states = states.clone(memory_format=torch.contiguous_format)
        flat = engine.runner.active_stream(states).flatten(0, 1)
        flat[engine.runner.scored if scored_only else slice(None)] += vector.to(flat)
        return states

    return _editing(engine, layer, add)


@torch.no_grad()
def log_probabilities(
    engine: Engine, examples: Sequence[TokenizedExample]
) -> Iterator[tuple[int, Tensor]]:
    """Each example's index and whole distributions [targets, vocabulary], in no set order."""
    for batch in engine.runner.batches([example.tokens for example in examples]):
        scored, rows = scored_indices(batch, examples)
        distributions = engine.runner.run(batch.inputs, scored)[0].log_softmax(-1)
        for index, example_rows in zip(batch.paths, rows, strict=True):
            yield index, distributions[example_rows]


@contextmanager
def observing(
    engine: Engine, names: Iterable[str], observe: Callable[[str, Tensor, Tensor], Tensor | None]
) -> Iterator[None]:
    """Call `observe(name, input, output)` whenever the module of a named weight has run.

    A tensor that it returns replaces the output. Modules with several outputs are passed over.
    """

    def hook(name: str, module: Any, arguments: tuple[Tensor, ...], output: Any) -> Tensor | None:
        return observe(name, arguments[0], output) if isinstance(output, Tensor) else None

    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(_module_of(engine, name).register_forward_hook(partial(hook, name)))
        yield


@torch.no_grad()
def inputs_at(engine: Engine, name: str, examples: Sequence[TokenizedExample]) -> Tensor:
    """A matrix's inputs at every scored position, in input order: [tokens, width]."""
    seen: list[Tensor] = []
    inputs: dict[int, Tensor] = {}
    with observing(engine, [name], lambda _, read, __: seen.append(read.flatten(0, -2))):
        for batch in engine.runner.batches([example.tokens for example in examples]):
            engine.runner.run(batch.inputs, [0])
            read = seen.pop()
            for index, path in batch.paths.items():
                inputs[index] = read[[path[at] for at in examples[index].positions]].float()
    return torch.cat([inputs[index] for index in range(len(examples))])


class Readout(NamedTuple):
    """At scored positions, what a change to a matrix of the last layer needs to know."""

    inputs: Tensor
    """[tokens, width]: the matrix's."""
    sizes: Tensor
    """[tokens]: the root mean square of the state, by which the final norm divides."""
    log_probs: Tensor
    """[tokens]: of the right tokens."""


@torch.no_grad()
def readouts(engine: Engine, name: str, examples: Sequence[TokenizedExample]) -> list[Readout]:
    """One for each example, in input order."""
    inputs: list[Tensor] = []
    sizes: list[Tensor] = []
    read: dict[int, Readout] = {}

    def note_size(states: Tensor) -> Tensor:
        sizes.append(engine.runner.active_stream(states).flatten(0, 1).float().square().mean(1))
        return states

    with (
        observing(engine, [name], lambda _, given, __: inputs.append(given.flatten(0, -2))),
        _editing(engine, engine.config.num_hidden_layers, note_size),
    ):
        for batch in engine.runner.batches([example.tokens for example in examples]):
            scored, rows = scored_indices(batch, examples)
            log_probs = engine.runner.run(batch.inputs, scored)[0].log_softmax(-1)
            given, size = inputs.pop()[scored].float(), sizes.pop()[scored].sqrt()
            for index, at in zip(batch.paths, rows, strict=True):
                read[index] = Readout(given[at], size[at], log_probs[at, examples[index].targets])
    return [read[index] for index in range(len(examples))]


def token_owners(engine: Engine, examples: Sequence[TokenizedExample]) -> Iterator[Tensor]:
    """For each call of `Engine.score_batches`, [examples, tokens]: 1 where a token is theirs."""
    for batch in engine.runner.batches([example.tokens for example in examples]):
        owners = torch.zeros(len(batch.paths), batch.inputs["input_ids"].numel())
        for row, path in enumerate(batch.paths.values()):
            owners[row, path] = 1
        yield owners


def _module_of(engine: Engine, weight_name: str) -> Any:
    return engine.model.get_submodule(weight_name.rpartition(".")[0])


def _alone(engine: Engine, states: Tensor, active: Tensor) -> Tensor:
    """Hidden states like these, with `active` as the active stream and nothing in any other."""
    replaced = torch.zeros_like(states)
    engine.runner.active_stream(replaced).copy_(active)
    return replaced


@contextmanager
def _editing(engine: Engine, layer: int, edit: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Edit a layer's hidden states, ahead of earlier hooks such as those that record them."""
    if (blocks := find_blocks(engine.model)) is None:
        raise InputError(f"found no list of blocks in this {type(engine.model).__name__}")
    if not 0 <= layer <= len(blocks):
        raise InputError(f"this model has layers 0 to {len(blocks)}, and no layer {layer}")

    def hook(*arguments: Any) -> Any:
        values = arguments[-1]  # The first block's arguments, or a block's output.
        return (edit(values[0]), *values[1:]) if isinstance(values, tuple) else edit(values)

    register = (
        blocks[layer - 1].register_forward_hook if layer else blocks[0].register_forward_pre_hook
    )
    with register(hook, prepend=True):
        yield
