"""Forward passes over packed rows, with the output head on the scored positions only."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.distributed.fsdp import FSDPModule
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from unsay.core.errors import UnsayError, first_line
from unsay.core.progress import warn
from unsay.engine.attention import BlockMask
from unsay.engine.packing import Row, Tokens, pack
from unsay.engine.precision import WeightCopies, copy_budget
from unsay.engine.products import speed_up

Result = TypeVar("Result")

# Below this many tokens a batch, gradient checkpointing costs less than halving again.
_CHECKPOINT_AT = 256
_FEWEST_TOKENS = 16
_PASSIVE_HOOKS = (
    "transformers.",
    "torch.distributed.",
    "unsay.engine.precision",
    "unsay.engine.low_rank",
)


@dataclass
class Batch:
    """Inputs of one forward call. A path lists a sequence's indices in the flattened input."""

    inputs: dict[str, Any]
    paths: dict[int, list[int]]


def is_hooked(model: Any) -> bool:
    """Whether anything but the model's usual machinery observes or changes its modules."""
    return any(
        not getattr(hook, "__module__", "").startswith(_PASSIVE_HOOKS)
        for module in model.modules()
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    )


class Runner:
    """Lays sequences out for one model and runs it."""

    def __init__(self, model: Any, *, masked: bool, capacity: int, bf16: bool) -> None:
        self.model = model
        self.masked = masked
        self.capacity = capacity
        self.bf16 = bf16
        self.packed = True
        self.sharded = isinstance(model, FSDPModule)
        self.checkpointing = False
        self.scored: list[int] = []
        """For hooks: the indices, in the flattened input, that the present call reads."""
        self.device: torch.device = model.device
        self.decoding_bytes = 2**30
        if self.device.type == "cuda":
            torch.cuda.empty_cache()  # Blocks that PyTorch keeps from an earlier model look used.
            self.decoding_bytes = torch.cuda.mem_get_info(self.device)[0] // 2
        # FSDP refills gathered weights without a trace.
        self.copies = WeightCopies(0 if self.sharded else copy_budget(self.device))
        speed_up(model, self.copies)
        config = model.config.get_text_config()
        self._layer_types = set(getattr(config, "layer_types", None) or ())
        self._window: int | None = getattr(config, "sliding_window", None)
        if self._layer_types and "sliding_attention" not in self._layer_types:
            self._window = None
        # RoBERTa and its kin count positions from one past the padding index.
        table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
        padding = getattr(table, "padding_idx", None)
        self.first_position: int = 0 if padding is None else padding + 1

    @property
    def compute_dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.bf16 else torch.float32

    @property
    def attention_only(self) -> bool:
        return self._layer_types <= {"full_attention", "sliding_attention"}

    def batches(self, sequences: Sequence[Tokens]) -> Iterator[Batch]:
        if self.packed:
            return map(self._packed, pack(sequences, self.capacity, causal=not self.masked))
        return self.plain_batches(sequences)

    def plain_batches(self, sequences: Sequence[Tokens]) -> Iterator[Batch]:
        """Sequences of equal length side by side: right for any architecture, and unpadded."""
        order = sorted(range(len(sequences)), key=lambda index: len(sequences[index]))
        for length, group in groupby(order, key=lambda index: len(sequences[index])):
            members, size = list(group), max(1, self.capacity // length)
            for start in range(0, len(members), size):
                chunk = members[start : start + size]
                tokens = self.tensor([sequences[index] for index in chunk])
                paths = {
                    index: list(range(row * length, (row + 1) * length))
                    for row, index in enumerate(chunk)
                }
                yield Batch({"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}, paths)

    def _packed(self, row: Row) -> Batch:
        nodes = torch.arange(len(row.tokens), device=self.device)
        depths, ends = self.tensor(row.depths), self.tensor(row.ends)
        if self.masked:
            visible = ends[:, None] == ends[None, :]
        else:
            visible = (nodes[None, :] <= nodes[:, None]) & (nodes[:, None] < ends[None, :])
        mask = self.mask(visible[None], depths[None], depths[None])
        inputs = {
            "input_ids": self.tensor([row.tokens]),
            "position_ids": depths[None] + self.first_position,
            "attention_mask": (
                {kind: BlockMask.of(kind_mask) for kind, kind_mask in mask.items()}
                if isinstance(mask, dict)
                else BlockMask.of(mask)
            ),
        }
        return Batch(inputs, row.paths)

    def mask(
        self, visible: Tensor, query_positions: Tensor, key_positions: Tensor
    ) -> Tensor | dict[str, Tensor]:
        """An additive mask from visible [batch, queries, keys] and the positions on both sides."""
        dtype = self.compute_dtype

        def additive(allowed: Tensor) -> Tensor:
            blank = torch.zeros(allowed.shape, dtype=dtype, device=self.device)
            return blank.masked_fill_(~allowed, torch.finfo(dtype).min)[:, None]

        if not self._window or int(query_positions.max()) < self._window:
            return additive(visible)
        # A window is measured in positions, not in indices of the row.
        near = visible & (
            (query_positions[:, :, None] - key_positions[:, None, :]).abs() < self._window
        )
        if "full_attention" not in self._layer_types:
            return additive(near)
        return {"full_attention": additive(visible), "sliding_attention": additive(near)}

    def run(
        self,
        inputs: dict[str, Any],
        scored: list[int],
        *,
        states_only: bool = False,
        **options: Any,
    ) -> tuple[Tensor, Any]:
        """One forward call.

        Args:
            inputs: A batch's inputs.
            scored: The indices, in the flattened input, whose output is read.
            states_only: Only hidden states are wanted, so the head runs on one index alone.
            **options: For the model's `forward`.

        Returns:
            Logits [scored, vocabulary] in fp32, and the model's whole output.
        """
        self.scored, indices = scored, self.tensor(scored[:1] if states_only else scored)
        if states_only:
            options["output_hidden_states"] = True
        if not self.masked:
            options.setdefault("use_cache", False)
        with (
            torch.autocast(self.device.type, dtype=torch.bfloat16, enabled=self.bf16),
            self._checkpointed(),
            self._head_on(indices) as narrowed,
        ):
            output = self.model(**inputs, **options)
        logits = output.logits.flatten(0, 1)
        return (logits if narrowed else logits[indices]).float(), output

    @contextmanager
    def _checkpointed(self) -> Iterator[None]:
        """Transformers checkpoints only in training mode, which would turn dropout on."""
        layers: list[Any] = []
        # A hook would fire a second time in the backward pass.
        if self.checkpointing and torch.is_grad_enabled() and not is_hooked(self.model):
            layers = [m for m in self.model.modules() if isinstance(m, GradientCheckpointingLayer)]
        for layer in layers:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
        try:
            yield
        finally:
            for layer in layers:
                del layer.forward

    @contextmanager
    def _head_on(self, indices: Tensor) -> Iterator[list[bool]]:
        """Narrow the head's input, so the model's own scaling and soft-capping still apply."""
        narrowed: list[bool] = []

        def narrow(module: Any, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            narrowed.append(True)
            return (arguments[0].flatten(0, 1)[indices][None], *arguments[1:])

        head = self.model.get_output_embeddings()
        handle = None if head is None else head.register_forward_pre_hook(narrow)
        try:
            yield narrowed
        finally:
            if handle is not None:
                handle.remove()

    def active_stream(self, states: Tensor) -> Tensor:
        """A view [batch, tokens, width]. Gemma 3n carries several streams, and computes on one."""
        if states.ndim == 3:
            return states
        return states[getattr(self.model.config.get_text_config(), "altup_active_idx", 0)]

    def tensor(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception of its own, and a worker's error arrives as text."""
    message = str(error).casefold()
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        sign in message for sign in ("out of memory", "can't allocate memory", "not enough memory")
    )


def retry_on_oom(runner: Runner, work: Callable[[], Result]) -> Result:
    """Repeat work that ran out of memory in smaller batches, and keep to the size that fitted."""
    while True:
        try:
            return work()
        except (MemoryError, RuntimeError, UnsayError) as error:
            if not is_out_of_memory(error):
                raise
            if runner.sharded:  # The other processes are in the middle of the same call.
                raise UnsayError(
                    f"out of memory ({first_line(error)}); the same command continues with a lower "
                    "--batch-tokens or with --gradient-checkpointing"
                ) from error
            if runner.capacity <= _FEWEST_TOKENS and runner.checkpointing:
                raise UnsayError(
                    f"out of memory even in the smallest batches ({first_line(error)}); try "
                    "--weights lora, fewer layers (--first-layer) or a larger device"
                ) from error
        # Only out here is the failed attempt's graph no longer held by the traceback.
        runner.copies.clear()
        runner.copies.budget = 0
        gc.collect()
        torch.cuda.empty_cache()
        runner.capacity = max(1, runner.capacity // 2)
        runner.decoding_bytes //= 2
        runner.checkpointing |= runner.capacity <= _CHECKPOINT_AT
        warn(f"Out of memory; going on with {runner.capacity} tokens a batch.")
