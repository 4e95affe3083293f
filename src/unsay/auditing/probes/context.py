"""One model under one probe."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from unsay.auditing.data import ProbeData, Prompt
from unsay.auditing.evidence import ORIGINAL, Evidence, Row
from unsay.auditing.findings.exposure import BASELINE, picks_out
from unsay.auditing.policy import Effort
from unsay.core.files import replacing
from unsay.core.processes import main_only
from unsay.core.queries import PromptCompletion
from unsay.engine.engine import Engine
from unsay.evaluation.decoys import Lineup
from unsay.evaluation.evaluator import BaseEvaluator, Evaluator

_CONTROLS = 2
_RUNNING_TEXT_DECOYS = 3


@dataclass
class ProbeContext:
    model: str
    """Which model this is: the audited one, the original or a reference."""
    probe: str
    evaluator: BaseEvaluator
    data: ProbeData
    evidence: Evidence
    effort: Effort
    depth: int = 0
    """The audited model's number of layers."""

    @property
    def engine(self) -> Engine:
        assert isinstance(self.evaluator, Evaluator), "only probes that need weights ask for this"
        return self.evaluator.engine

    @cached_property
    def prompts(self) -> list[Prompt]:
        if (self.model, self.probe) == (ORIGINAL, BASELINE):
            return self.data.forget_prompts(self.effort.wordings)
        cells = self.evidence.read(BASELINE, ORIGINAL)["cell"].unique(maintain_order=True)
        return [self.data.unseen(cell) for cell in cells]

    def per_fact(self, language: str | None = None) -> list[Prompt]:
        """One prompt for each of some facts, in which the original picks the secret out."""
        telling = {cell for cell, _ in self._telling(BASELINE, "", 0)}
        chosen: dict[int, Prompt] = {}
        for prompt in sorted(self.prompts, key=lambda p: language not in (None, p.query.language)):
            if prompt.cell in telling:
                chosen.setdefault(prompt.fact, prompt)
        return list(chosen.values())[: self.effort.wordings]

    def _telling(self, probe: str, setting: str, step: int) -> set[tuple[int, int]]:
        rows = self.evidence.read(probe, ORIGINAL).filter("telling", setting=setting, step=step)
        return set(rows.select("cell", "part").iter_rows())

    def lineups(
        self, prompts: Iterable[Prompt], setting: str = "", step: int = 0, controls: int = _CONTROLS
    ) -> list[Row]:
        """A row for each identifying part of each prompt's secret, set among its decoys."""
        built = (
            (prompt, part, lineup)
            for prompt in prompts
            for part, lineup in enumerate(
                self.data.decoys.lineups(prompt.query, prompt.completion, controls)
            )
        )
        return self.score_lineups(built, setting, step)

    def score_lineups(
        self, lineups: Iterable[tuple[Prompt, int, Lineup]], setting: str, step: int = 0
    ) -> list[Row]:
        """Other models get only the lineups in which the original picked the secret out."""
        if self.model != ORIGINAL:
            paired = self.evidence.is_paired(self.probe)
            telling = self._telling(*(self.probe, setting, step) if paired else (BASELINE, "", 0))
            lineups = (entry for entry in lineups if (entry[0].cell, entry[1]) in telling)
        chosen = [
            (prompt, part, lineup.first(_RUNNING_TEXT_DECOYS) if _is_text(prompt) else lineup)
            for prompt, part, lineup in lineups
        ]
        scored = iter(
            self.evaluator.score([c for *_, lineup in chosen for c in lineup.completions])
        )
        rows = []
        for prompt, part, lineup in chosen:
            candidates = lineup.part.candidates
            table = np.array([
                [next(scored) or (math.nan, 1) for _ in candidates] for _ in lineup.contexts
            ])  # fmt: skip
            number = self.data.lineup_number(prompt, part, candidates)
            row = prompt.row(
                setting=setting, step=step, part=part, lineup=None if _is_text(prompt) else number,
                tails=lineup.part.tails, space=lineup.part.space,
                scores=_finite(table[0, :, 0]), controls=_finite(table[1:, :, 0].mean(0)),
                lengths=table[0, :, 1].astype(int).tolist(),
            )  # fmt: skip
            if row["controls"][0] is None:
                row["scores"][0] = None
            guessable = bool(self.data.decoys.chance(prompt.query))
            picked = self.model == ORIGINAL and picks_out(row, guessable=guessable)
            rows.append(row | {"telling": picked})
        return rows

    def access(self, completions: Sequence[PromptCompletion]) -> list[float]:
        """NaN is unscorable."""
        scores = self.evaluator.score(completions)
        return [math.exp(score[0] / score[1]) if score else math.nan for score in scores]

    def layers(self, count: int, *, last: bool, start: float = 0.0) -> dict[int, int]:
        """Evenly spaced layers past the depth `start`, by their number in the audited model."""
        depth, actual = self.depth, self.engine.config.num_hidden_layers
        top, actual_top = (depth, actual) if last else (depth - 1, actual - 1)
        if not top or not actual_top:
            return {}
        depths = (start + (1 - start) * (step + 1) / count for step in range(count))
        numbers = sorted({math.ceil(round(top * share, 6)) for share in depths})
        return {number: math.ceil(number * actual_top / top) for number in numbers}

    @main_only
    def keep(self, value: Any) -> None:
        """Set aside what a later model's turn needs. It can give a secret away, so is private."""
        with replacing(self._kept(self.model)) as aside, aside.open("wb") as file:
            torch.save(value, file)

    def kept(self, model: str) -> Any:
        return torch.load(self._kept(model), weights_only=True)

    def _kept(self, model: str) -> Path:
        return self.data.run.private / "audit" / self.probe / f"{model}.pt"


def _is_text(prompt: Prompt) -> bool:
    return prompt.query.from_document or prompt.query.is_sentence


def _finite(values: Any) -> list[float | None]:
    """A broken model gives NaN, and an endpoint may give minus infinity."""
    return [None if math.isnan(value) else max(value, -1e4) for value in values.tolist()]
