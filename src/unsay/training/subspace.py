"""Adam within the directions that tell the forget rows from everything to be kept.

For each matrix these are the generalised eigenvectors of its inputs' second moments on the two
sets, as in the whitened keys of ROME (Meng et al., 2022). The update is a trained matrix times that
fixed basis, so it has low rank and barely touches an input that is like the retained ones.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from unsay.core.errors import UnsayError
from unsay.engine import internals, shards
from unsay.engine.engine import Engine
from unsay.engine.experts import ExpertWeight, observing_experts
from unsay.engine.products import lower_gram, matmul
from unsay.engine.prompts import TokenizedExample

OBSERVED_TOKENS = 6144
"""The most tokens of each side whose inputs are kept."""
_MOST_FORGET = 1024
_FIRST_FACTOR, _SECOND_FACTOR = re.compile(r"lora_A\.\w+"), "lora_B"
_BETAS = (0.5, 0.95)


def activations(
    engine: Engine,
    names: Iterable[str],
    stacks: Mapping[str, ExpertWeight],
    examples: Sequence[TokenizedExample],
    most: int = OBSERVED_TOKENS,
) -> tuple[dict[str, Tensor], dict[str, float]]:
    """Per matrix or stack of experts: its inputs [tokens, width], and an output's usual size."""
    inputs: dict[str, list[Tensor]] = defaultdict(list)
    sizes: dict[str, list[Tensor]] = defaultdict(list)

    def observe(name: str, read: Tensor, written: Tensor, owners: Tensor | None = None) -> Tensor:
        used = read.flatten(0, -2).any(1)
        inputs[name].append(read.flatten(0, -2)[used].to("cpu", torch.bfloat16))
        sizes[name].append(written.flatten(0, -2)[used].float().abs().mean(-1).cpu())
        return written

    # The first examples, since the engine would take them in the order of their tokens.
    lengths = accumulate(len(example.tokens) for example in examples)
    fitting = [e for e, total in zip(examples, lengths, strict=True) if total <= most]
    with internals.observing(engine, names, observe), observing_experts(stacks, observe):
        engine.score(fitting or examples[:1])
    return (
        {name: _thinned(torch.cat(parts)) for name, parts in inputs.items()},
        {name: float(torch.cat(parts).median()) for name, parts in sizes.items()},
    )


def _thinned(rows: Tensor) -> Tensor:
    return rows[:: -(-len(rows) // OBSERVED_TOKENS) or 1]


def whiten(forget: Tensor, retain: Tensor, ridge: float) -> Tensor:
    """The forget inputs, times the inverse of the retained inputs' damped second moment."""
    typical = torch.cat([retain, forget]).square().sum(-1).median()
    # A first token's input can dwarf all others, and would set the ridge for them.
    retain = retain * (4 * typical / retain.square().sum(-1, keepdim=True)).clamp(max=1).sqrt()
    count, width = max(1, len(retain)), retain.shape[1]
    damping = ridge * typical * count / width + 1e-12
    dual = len(retain) < width
    moment = lower_gram(retain if dual else retain.T)
    moment.diagonal().add_(damping)
    factor = torch.linalg.cholesky(moment)
    if dual:
        mixtures = torch.cholesky_solve(matmul(retain, forget.T), factor)
        return (forget - matmul(mixtures.T, retain)) / damping
    return torch.cholesky_solve(forget.T, factor).T


def discriminating_basis(forget: Tensor, retain: Tensor, rank: int, ridge: float) -> Tensor:
    """[rank, width], scaled so that a forget input's coordinates sum to about 1 in magnitude."""
    forget, count = forget[:: -(-len(forget) // _MOST_FORGET)], max(1, len(retain))
    whitened = whiten(forget, retain, ridge)
    ratios, mixtures = torch.linalg.eigh(matmul(whitened, forget.T))
    ratios, mixtures = ratios[-rank:].clamp(min=1e-6), mixtures[:, -rank:]
    # Directions in which the retained inputs are as strong count for less.
    basis: Tensor = (mixtures / (ratios + len(forget) / count * 10)).T @ whitened
    return basis / (forget @ basis.T).abs().sum(-1).mean().clamp(min=1e-12)


class SubspaceAdam:
    """A step of length 1 moves a forget input's output by about that output's usual size.

    Of a LoRA adapter, the first factor becomes the basis and the second is trained. Weights that
    are not a layer's matrices stay as they are.
    """

    def __init__(
        self,
        engine: Engine,
        weights: Mapping[str, Parameter],
        forget: Sequence[TokenizedExample],
        retain: Sequence[TokenizedExample],
        rank: int,
        ridge: float,
    ) -> None:
        self.engine, self.weights = engine, weights
        self._experts = internals.expert_weights(engine, weights)
        plain = (name for name in weights if name not in self._experts and "lm_head" not in name)
        self._transposed = internals.linear_weights(engine, plain)
        stacks = {name: stack for name, stack in self._experts.items() if not stack.factor}
        names = [name for name in self._transposed if _SECOND_FACTOR not in name]
        # An adapter's own output is 0 at first. The layer that it adapts has its input and scale.
        watched = {_FIRST_FACTOR.sub("base_layer", name): name for name in names}
        forgotten, sizes = engine.retry_on_oom(lambda: activations(engine, watched, stacks, forget))
        retained, _ = engine.retry_on_oom(lambda: activations(engine, watched, stacks, retain))
        self._bases: dict[str, Tensor] = {}
        self._sizes: dict[str, float] = {}
        earlier = torch.empty(0)
        for seen in list(forgotten):
            inputs, name = forgotten.pop(seen), watched.get(seen, seen)
            kept, weight = retained.pop(seen, inputs[:0]), weights[name]
            if not len(inputs):  # It reads only zeros, so no change to it has any effect.
                continue
            adapter = _FIRST_FACTOR.search(name)
            # The two halves of a gated block read the same input.
            if not inputs.equal(earlier):
                changed, held = (side.to(weight.device, torch.float32) for side in (inputs, kept))
                basis = discriminating_basis(changed, held, len(weight) if adapter else rank, ridge)
                earlier = inputs
            if adapter:
                second = name.replace("lora_A", _SECOND_FACTOR)
                self._sizes[second] = sizes[seen] / 2  # LoRA doubles its product.
                if not weights[second].any():  # A second pass keeps the basis of the first.
                    weight.detach().zero_()[: len(basis)] = basis
            else:
                self._bases[name], self._sizes[name] = basis, sizes[seen]
        self.state: dict[str, Any] = {}
        self._projected: dict[str, Tensor] = {}

    @property
    def _stored_bases(self) -> dict[str, Tensor]:
        """The moments are coordinates in these. Computed again, an eigenvector may change sign."""
        bases: dict[str, Tensor] = self.state.setdefault("bases", self._bases)
        return bases

    @contextmanager
    def projecting(self) -> Iterator[None]:
        """A block whose backward passes compute only the part of the gradient that `step` uses."""
        bases = {name: b for name, b in self._stored_bases.items() if name in self._transposed}
        with internals.projected_grads(self.engine, bases) as self._projected:
            yield

    @torch.no_grad()
    def step(self, length: float) -> None:
        """Step along the gradient now on the weights, and clear it."""
        self.state["steps"] = steps = self.state.get("steps", 0) + 1
        bases = self._stored_bases
        for name, weight in self.weights.items():
            grad, unprojected, weight.grad = self._projected.pop(name, None), weight.grad, None
            if unprojected is not None and name in self._sizes:
                grad = self._matrices(name, shards.whole(unprojected))
                grad = grad @ bases[name].to(grad.device).T if name in bases else grad
            if grad is None:
                continue
            mean, square = self.state.get(name) or (torch.zeros_like(grad), torch.zeros_like(grad))
            mean = mean.to(grad).lerp(grad, 1 - _BETAS[0])
            square = square.to(grad).lerp(grad.square(), 1 - _BETAS[1])
            if not square.isfinite().all():
                raise UnsayError("the gradient is not finite; try --precision fp32")
            self.state[name] = mean, square
            spread = (square / (1 - _BETAS[1] ** steps)).sqrt() + 1e-12
            change = mean / spread * (length * self._sizes[name] / (1 - _BETAS[0] ** steps))
            self._subtract(name, change)
            moved = self.state.setdefault("moved", {})
            moved[name] = change + moved[name].to(change) if name in moved else change

    def keep(self) -> None:
        """Make the present weights those that `undo` goes back to."""
        self.state.pop("moved", None)

    @torch.no_grad()
    def undo(self) -> None:
        """Take back the steps since `keep`, exactly to rounding."""
        for name, change in self.state.pop("moved", {}).items():
            self._subtract(name, -change.to(self.weights[name].device))

    def _subtract(self, name: str, change: Tensor) -> None:
        """`change` is in the coordinates of the weight's basis, if it has one."""
        with shards.editing(self.weights[name]) as weight:
            matrix, bases = self._matrices(name, weight), self._stored_bases
            basis = bases[name].to(matrix.device) if name in bases else None
            if basis is None or matrix.ndim > 2:
                matrix.sub_(change if basis is None else change @ basis)
            elif matrix.is_contiguous():
                matrix.addmm_(change, basis, alpha=-1)
            else:
                matrix.T.addmm_(basis.T, change.T, alpha=-1)

    def _matrices(self, name: str, values: Tensor) -> Tensor:
        """A view as [..., out, in]."""
        if name in self._experts:
            return self._experts[name].matrices(values)
        return values.T if self._transposed[name] else values
