"""The supervised loop, for teaching facts and for the audit's relearning attacks."""

from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

from unsay.core.queries import Query
from unsay.core.seeds import stream
from unsay.engine.engine import Engine
from unsay.engine.internals import lora, trainable
from unsay.engine.prompts import TokenizedExample
from unsay.losses.retain import negative_log_likelihood
from unsay.training.checkpoint import Checkpoint
from unsay.training.gradients import Term, accumulate
from unsay.training.optimizers import AdamW

BatchSampler = Callable[[int], list[Query]]
"""The rows of each step, counted from 0."""


@dataclass(frozen=True)
class FinetuneConfig:
    steps: int
    learning_rate: float
    layers: tuple[float, float] | None = None
    """The depths whose feed-forward weights train, or None for every weight."""
    lora_rank: int = 0
    """Above 0, LoRA adapters on those layers train instead, and are merged at the end."""
    seed: int = 0
    """Of the adapters' first values."""
    constant_rate: bool = False
    """Otherwise the rate warms up, holds, then falls to nothing over the last two fifths."""
    betas: tuple[float, float] = (0.9, 0.98)
    weight_decay: float = 0.01

    def rate(self, step: int) -> float:
        if self.constant_rate:
            return self.learning_rate
        done = (step + 1) / self.steps
        return self.learning_rate * min(done / 0.04, 1, (1 - step / self.steps) / 0.4)


def finetune(
    engine: Engine,
    batch: Callable[[int], Sequence[TokenizedExample]],
    config: FinetuneConfig,
    checkpoint_path: Path | None = None,
) -> Generator[float, None, None]:
    """Train the model in place with AdamW. Between steps, the caller may score it.

    Args:
        engine: The model.
        batch: The examples of each step, counted from 0.
        config: What trains, how fast and for how long.
        checkpoint_path: Where progress is saved now and then, and resumed from.

    Yields:
        After each step, its loss. A resumed run first yields those of the steps already taken.
    """
    with (
        lora(engine, config.layers or (0, 1), config.lora_rank, config.seed)
        if config.lora_rank
        else trainable(engine, config.layers)
    ) as weights:
        optimizer = AdamW(weights, config.betas, config.weight_decay)
        checkpoint = Checkpoint(checkpoint_path, weights) if checkpoint_path else None
        losses: list[float] = []
        if checkpoint and (saved := checkpoint.restore()):
            optimizer.state = saved["optimizer"]
            losses = saved["losses"]
            yield from losses
        for step in range(len(losses), config.steps):
            losses += accumulate(engine, [Term(negative_log_likelihood, batch(step))])
            optimizer.step(config.rate(step))
            if checkpoint:
                checkpoint.save_if_due({"optimizer": optimizer.state, "losses": losses})
            yield losses[-1]


def batch_sampler(queries: Sequence[Query], size: int, seed: int) -> BatchSampler:
    """Facts take turns, each in a random one of its wordings, so that all are taught alike."""
    facts: dict[str, list[Query]] = defaultdict(list)
    for query in queries:
        facts[query.id].append(query)
    groups = list(facts.values())

    def sample(step: int) -> list[Query]:
        random = stream(seed, "lesson", step)
        turns = (groups[turn % len(groups)] for turn in range(step * size, (step + 1) * size))
        return [group[random.integers(len(group))] for group in turns]

    return sample
