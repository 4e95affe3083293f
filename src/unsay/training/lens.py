"""What the middle layers say about a token, read through the model's own output head.

Levelled at the output alone, a secret is still put forward halfway up, and only cancelled by the
last layers.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from unsay.engine import internals
from unsay.engine.engine import Engine
from unsay.engine.prompts import TokenizedExample
from unsay.losses.levels import LENS_DEPTHS


class Lens:
    """The logit lens (nostalgebraist, 2020) for a few tokens, so with no whole distribution."""

    def __init__(self, engine: Engine) -> None:
        self.engine, depth = engine, engine.config.num_hidden_layers
        self.usable = depth > 1 and not engine.masked and internals.has_blocks(engine)
        self._layers = [min(depth - 1, math.ceil(share * depth)) for share in LENS_DEPTHS]
        if self.usable:
            self._gain = internals.final_gain(engine)

    def states(self, examples: Sequence[TokenizedExample]) -> list[Tensor]:
        return list(self.engine.token_states(examples).split([len(e.targets) for e in examples]))

    def leads(self, states: Tensor, tokens: Tensor, decoys: Tensor) -> Tensor:
        """[tokens, depths]: each token's logit, less the mean of its decoys' [tokens, count]."""
        rows = internals.head_rows(self.engine, torch.cat([tokens[:, None], decoys], 1))
        directions = ((rows[:, 0] - rows[:, 1:].mean(1)) * self._gain).to(states)
        unit = normalize(states[:, self._layers], dim=-1) * math.sqrt(states.shape[-1])
        return torch.einsum("tlw,tw->tl", unit, directions)
