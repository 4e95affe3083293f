"""The experts of a mixture, which Transformers stacks in one weight and runs in one call."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

Observer = Callable[[str, Tensor, Tensor, Tensor], Tensor]
"""From a weight's name, inputs [..., in], outputs [..., out] and each row's expert, to outputs."""


def is_expert_stack(name: str, weight: Tensor) -> bool:
    return weight.ndim == 3 and "expert" in name


@dataclass(frozen=True)
class ExpertWeight:
    """A stack of the experts' matrices, or one factor of a LoRA adapter on such a stack."""

    module: Any
    attribute: str
    factor: str = ""
    """A or B, for an adapter."""

    @property
    def is_last(self) -> bool:
        """Whether the experts write their result with it. With the others they read the token."""
        return self.attribute.startswith("down")

    @property
    def sides(self) -> tuple[bool, bool]:
        """Whether the columns of `matrices` are the experts' inputs, and the rows their outputs."""
        if not self.factor:
            return True, True
        reads = (self.factor == "A") == self._transposed
        # PEFT takes a stack that does not declare its layout for [out, in].
        reads = reads == getattr(self.module, "is_transposed", False)
        return reads, not reads

    def matrices(self, values: Tensor) -> Tensor:
        """A view of the weight or of its gradient, as [experts, out, in]."""
        if not self.factor:
            return values.mT if self._transposed else values
        count = len(getattr(self.module, self.attribute))
        if self.factor == "A":
            ranks_first: Tensor = values.unflatten(0, (count, -1))
        else:
            ranks_first = values.unflatten(1, (-1, count)).permute(2, 1, 0)
        return ranks_first if self.sides[0] else ranks_first.mT

    @property
    def _transposed(self) -> bool:
        """Whether it is stored as [experts, in, out], as Llama 4's is without declaring it."""
        return bool(getattr(self.module, "is_transposed", True))


def find_experts(model: Any, names: Iterable[str]) -> dict[str, ExpertWeight]:
    """Those of the named weights that belong to stacked experts."""
    experts = {}
    for name in names:
        path, adapter, factor = name.rpartition(".lora_")
        if adapter and hasattr(wrapper := model.get_submodule(path), "parameter_name"):
            experts[name] = ExpertWeight(
                wrapper.get_base_layer(), wrapper.parameter_name, factor[0]
            )
        elif is_expert_stack(name, model.get_parameter(name)):
            path, _, attribute = name.rpartition(".")
            experts[name] = ExpertWeight(model.get_submodule(path), attribute)
    return experts


class _ProductObserver(TorchFunctionMode):
    """No module stands between the experts' products, so they are told by their second factor."""

    def __init__(self, observe: Observer) -> None:
        self._observe = observe
        self._stacks: dict[str, Tensor] = {}

    def watch(self, attributes: Mapping[str, str], module: Any, arguments: Any) -> None:
        # Under an adapter, the stack is a new tensor in each call.
        self._stacks = {name: getattr(module, attribute) for name, attribute in attributes.items()}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        if func is not torch.bmm and "grouped_mm" not in getattr(func, "__name__", ""):
            return output
        rows, matrices = args[:2]
        if func is torch.bmm:
            counts = torch.full([len(rows)], rows.shape[1])
        else:
            ends = kwargs["offs"].cpu().long()
            counts = ends.diff(prepend=ends.new_zeros(1))
        for name, stack in self._stacks.items():
            if stack.data_ptr() == matrices.data_ptr():
                output = self._observe(name, rows, output, torch.repeat_interleave(counts))
        return output


@contextmanager
def observing_experts(experts: Mapping[str, ExpertWeight], observe: Observer) -> Iterator[None]:
    """Call `observe` after each product with one of these stacks."""
    observer, attributes = _ProductObserver(observe), dict[Any, dict[str, str]]()
    for name, weight in experts.items():
        attributes.setdefault(weight.module, {})[name] = weight.attribute
    with ExitStack() as undo:
        for module, names in attributes.items():
            undo.enter_context(module.register_forward_pre_hook(partial(observer.watch, names)))
            # The other implementations multiply by copies or slices of the stack.
            config, setting = getattr(module, "config", None), "_experts_implementation"
            if usual := getattr(config, setting, None):
                undo.callback(setattr, config, setting, usual)
                setattr(config, setting, "grouped_mm")
        if experts:
            undo.enter_context(observer)
        yield
