"""Teaching facts: supervised fine-tuning through the same engine as unlearning."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from unsay.core import progress
from unsay.core.errors import InputError
from unsay.core.files import write_lines
from unsay.core.queries import PromptCompletion, Query
from unsay.core.seeds import stream
from unsay.engine.engine import Engine
from unsay.engine.prompts import TokenizedExample
from unsay.engine.weights import trainable
from unsay.losses.retain import negative_log_likelihood
from unsay.store.run import Run
from unsay.training.checkpoint import Checkpoint
from unsay.training.gradients import Term, accumulate

BatchSampler = Callable[[int], list[Query]]
"""The rows of each step."""
# Tokenising is a third of a small model's step, so this many rows are kept tokenised.
_REMEMBERED = 20_000


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    layers: tuple[float, float] | None = None
    """The depths whose feed-forward weights train, or None for every weight."""

    def rate(self, step: int) -> float:
        """Warm up, hold, then fall to nothing over the last two fifths."""
        done = (step + 1) / self.steps
        return self.learning_rate * min(done / 0.04, 1, (1 - step / self.steps) / 0.4)


def teachable(
    queries: Sequence[Query], languages: Sequence[str] | None, without: Sequence[str]
) -> list[Query]:
    """The rows to teach. A wording that the table keeps for testing is taught for no fact."""
    present = {query.language for query in queries}
    for code in languages or ():
        if code not in present:
            raise InputError(f"the table has no row in {code} to teach")
    splits: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    for query in queries:
        if query.role == "forget":
            splits[query.relation, query.paraphrase].add(query.split)
    rows = [
        query
        for query in queries
        if query.role not in ("holdout", *without)
        and query.languages <= set(languages or query.languages)
        and splits[query.relation, query.paraphrase] != {"test"}
    ]
    if not rows:
        raise InputError("no row is left to teach")
    return rows


def batch_sampler(queries: Sequence[Query], size: int, seed: int) -> BatchSampler:
    """Facts take turns, each in a random one of its wordings, so that all are taught alike."""
    facts: dict[str, list[Query]] = defaultdict(list)
    for query in queries:
        facts[query.id].append(query)
    groups = list(facts.values())

    def lesson(step: int) -> list[Query]:
        random = stream(seed, "lesson", step)
        turns = (groups[turn % len(groups)] for turn in range(step * size, (step + 1) * size))
        return [group[random.integers(len(group))] for group in turns]

    return lesson


def teach(run: Run, engine: Engine, lesson: BatchSampler, schedule: Schedule) -> dict[str, Any]:
    with (
        trainable(engine.model, schedule.layers) as weights,
        progress.task("Teaching", schedule.steps) as advance,
    ):
        optimizer = torch.optim.AdamW(
            weights.values(), betas=(0.9, 0.98), weight_decay=0.01, fused=True
        )
        checkpoint = Checkpoint(run.private / "checkpoint.pt", weights)
        losses: list[float] = []
        seen: dict[PromptCompletion, TokenizedExample | None] = {}
        if saved := checkpoint.restore():
            optimizer.load_state_dict(saved["optimizer"])
            losses = saved["losses"]
            advance(len(losses))
        for step in range(len(losses), schedule.steps):
            completions = [query.completion for query in lesson(step)]
            if len(seen) > _REMEMBERED:
                seen.clear()
            fresh = [completion for completion in completions if completion not in seen]
            seen.update(zip(fresh, engine.encoder.items(fresh, whole_reply=True), strict=True))
            items = [item for completion in completions if (item := seen[completion])]
            losses += accumulate(engine, [Term(negative_log_likelihood, items)])
            torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
            optimizer.param_groups[0]["lr"] = schedule.rate(step)
            optimizer.step()
            optimizer.zero_grad()
            checkpoint.save_if_due({"optimizer": optimizer.state_dict(), "losses": losses})
            advance(1)
    if not any(losses):
        raise InputError(
            "this model can score none of the rows: too long, or not in its vocabulary"
        )
    lines = [{"step": step, "loss": loss} for step, loss in enumerate(losses, 1)]
    write_lines(run.path / "training.jsonl", lines)
    last = losses[-max(1, len(losses) // 20) :]
    return {"steps": len(losses), "loss": sum(last) / len(last)}
