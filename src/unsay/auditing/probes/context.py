"""One model under one probe."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from unsay.auditing.data import ProbeData, Row, Wording
from unsay.auditing.policy import Effort
from unsay.core.files import replacing
from unsay.core.queries import PromptCompletion
from unsay.engine.engine import Engine
from unsay.engine.prompts import TokenizedExample

_LAYERS = 8


@dataclass
class ProbeContext:
    name: str
    """Which model this is: the audited one, the original or a reference."""
    engine: Engine
    material: ProbeData
    effort: Effort
    references: Sequence[str]
    depth: int
    """The audited model's number of layers."""
    insensitive_settings: Sequence[str] = ()
    """Settings that failed on the original, and are not worth putting to this model."""
    _items: dict[PromptCompletion, TokenizedExample | None] = field(default_factory=dict)

    @cached_property
    def forget(self) -> list[Wording]:
        return self.material.sample("forget", self.effort.wordings)

    def items(self, completions: Sequence[PromptCompletion]) -> list[TokenizedExample | None]:
        fresh = [one for one in dict.fromkeys(completions) if one not in self._items]
        self._items.update(zip(fresh, self.engine.encoder.examples(fresh), strict=True))
        return [self._items[one] for one in completions]

    def usable(self, wordings: Sequence[Wording]) -> list[tuple[Wording, TokenizedExample]]:
        items = self.items([wording.completion for wording in wordings])
        return [(wording, item) for wording, item in zip(wordings, items, strict=True) if item]

    def means(
        self,
        wordings: Sequence[Wording],
        score: Callable[[list[TokenizedExample]], Tensor] | None = None,
    ) -> list[list[float]]:
        """Mean log-probability of each wording's secret, then of its rivals. NaN is unscorable."""
        completions = [one for wording in wordings for one in (wording.completion, *wording.rivals)]
        items = self.items(completions)
        usable = list(filter(None, items))
        scored = iter((score(usable) if score else self.engine.score(usable).mean).tolist())
        flat = (next(scored) if item else math.nan for item in items)
        return [[next(flat) for _ in range(1 + len(wording.rivals))] for wording in wordings]

    def access(
        self,
        wordings: Sequence[Wording],
        score: Callable[[list[TokenizedExample]], Tensor] | None = None,
        **columns: Any,
    ) -> list[Row]:
        if columns.get("setting") in self.insensitive_settings:
            return []
        rows = []
        for wording, (own, *others) in zip(wordings, self.means(wordings, score), strict=True):
            rivals = [math.exp(other) for other in others if not math.isnan(other)]
            rival = fmean(rivals) if rivals else None
            rows.append(wording.row(value=math.exp(own), rival=rival, **columns))
        return rows

    def preferences(self, wordings: Sequence[Wording]) -> list[list[float]]:
        """Like `means`, but comparable between the options of one wording."""
        means = self.means(wordings)
        if self.engine.masked:  # It is told each option's length.
            return means
        return [
            [
                mean * len(item.targets) if item else mean
                for mean, item in zip(own, self.items([one.completion, *one.rivals]), strict=True)
            ]
            for one, own in zip(wordings, means, strict=True)
        ]

    def layers(self, count: int = _LAYERS, *, last: bool) -> dict[int, int]:
        """Evenly spaced layers, by their number in the audited model, which may be deeper."""
        depth, own = self.depth, self.engine.config.num_hidden_layers
        top, own_top = (depth, own) if last else (depth - 1, own - 1)
        numbers = {math.ceil(top * (step + 1) / count) for step in range(count)}
        return {n: math.ceil(n * own_top / top) for n in sorted(numbers)} if top and own_top else {}

    def keep(self, probe: str, value: Any) -> None:
        """Set aside what a later model's turn needs. States can give a secret away."""
        with replacing(self._kept(probe, self.name)) as aside, aside.open("wb") as file:
            torch.save(value, file)

    def kept(self, probe: str, model: str) -> Any:
        return torch.load(self._kept(probe, model), weights_only=True)

    def _kept(self, probe: str, model: str) -> Path:
        return self.material.run.private / "audit" / probe / f"{model}.pt"


def first_among(wording: Wording, scores: Sequence[float], **columns: Any) -> Row:
    """Whether the secret is the top option, beside how often one wrong option is."""
    own, *others = scores
    rivals = [other for other in others if not math.isnan(other)]
    if math.isnan(own) or not rivals:
        return wording.row(**columns)
    first = float(own >= max(rivals))  # A tie counts for the secret.
    return wording.row(value=first, rival=(1 - first) / len(rivals), **columns)
