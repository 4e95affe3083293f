"""The packed engine against a plain padded Transformers loop, as ratios within one run.

Both sides get the same token ids, trainable weights, precision and threads, and must agree.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from unsay.engine.loading import load
from unsay.engine.model import Engine
from unsay.engine.prompts import Item, Prompter
from unsay.engine.weights import trainable
from unsay.evaluation.index import FactIndex
from unsay.intake.table import read_table
from unsay.losses.likelihood import negative_log_likelihood, npo
from unsay.queries import Query
from unsay.settings import Settings
from unsay.training.gradients import Term, accumulate

FACTS = Path(__file__).parent.parent / "examples" / "capitals.csv"
BETA = 0.1
PLAIN_BATCH = 16


def plain_totals(model: Any, items: list[Item]) -> Tensor:
    width = max(len(item.tokens) for item in items)
    tokens = torch.zeros(len(items), width, dtype=torch.long)
    mask, labels = torch.zeros_like(tokens), torch.full_like(tokens, -100)
    for row, item in enumerate(items):
        tokens[row, : len(item.tokens)] = torch.tensor(item.tokens)
        mask[row, : len(item.tokens)] = 1
        labels[row, list(item.positions)] = torch.tensor(item.targets)
    tokens, mask, labels = (part.to(model.device) for part in (tokens, mask, labels))
    logits = model(input_ids=tokens, attention_mask=mask, use_cache=False).logits
    losses = torch.nn.functional.cross_entropy(
        logits.flatten(0, 1), labels.flatten(), reduction="none"
    )
    return -losses.view(len(items), width).sum(1).cpu()


def race(plain: Callable[[], Tensor], packed: Callable[[], Tensor], repeats: int) -> str:
    """Alternate the two sides, so that a change in the machine's load falls on both."""
    seconds: dict[Any, list[float]] = {plain: [], packed: []}
    for _ in range(repeats):
        values = []
        for side, times in seconds.items():
            started = time.perf_counter()
            values.append(side())
            times.append(time.perf_counter() - started)
        gap = float((values[0] - values[1]).norm() / values[0].norm())
        assert gap < 1e-3, f"the two sides disagree by {gap:.2g}"
    slow, fast = map(statistics.median, seconds.values())
    return f"{slow / fast:.1f}x ({slow:.2f} s against {fast:.2f} s; relative gap {gap:.0e})"


def training(engine: Engine, forget: list[Item], retain: list[Item], repeats: int) -> str:
    """A step with the same optimizer on both sides, and so without the shield's projection.

    The update has length 0, so that every repeat starts from the same weights.
    """
    frozen, reference = copy.deepcopy(engine.model), engine.score(forget)
    lengths = torch.tensor([len(item.targets) for item in retain])
    with trainable(engine.model, (0, 1)) as weights:
        optimizer = torch.optim.SGD(weights.values(), lr=0)

        def gradients() -> Tensor:
            return torch.cat([weight.grad.flatten()[::97] for weight in weights.values()])

        def plain() -> Tensor:
            with torch.no_grad():
                before = plain_totals(frozen, forget)
            loss = (
                2 / BETA * softplus(BETA * (plain_totals(engine.model, forget) - before))
            ).mean()
            (loss - (plain_totals(engine.model, retain) / lengths).mean()).backward()
            found = gradients()
            optimizer.step()
            optimizer.zero_grad()
            return found

        def packed() -> Tensor:
            terms = [
                Term(partial(npo, beta=BETA), forget, reference=reference),
                Term(negative_log_likelihood, retain),
            ]
            accumulate(engine, terms)
            found = gradients()
            optimizer.step()
            optimizer.zero_grad()
            return found

        return race(plain, packed, repeats)


def scoring(engine: Engine, items: list[Item], repeats: int) -> str:
    @torch.no_grad()
    def plain() -> Tensor:
        starts = range(0, len(items), PLAIN_BATCH)
        return torch.cat(
            [plain_totals(engine.model, items[at : at + PLAIN_BATCH]) for at in starts]
        )

    return race(plain, lambda: engine.score(items).total, repeats)


def without_system_prompt(engine: Engine) -> Prompter:
    tokenizer = copy.deepcopy(engine.tokenizer)
    tokenizer.chat_template = (
        "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n"
    )
    return Prompter(tokenizer, masked=False, max_length=engine.max_length)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    engine = load(arguments.model, Settings(precision="fp32"))
    queries = read_table(FACTS, Settings()).queries
    index = FactIndex(queries, 0)
    forget, retain = (
        [q for q in queries if q.role == role][::3][:16] for role in ("forget", "retain")
    )

    def with_options(query: Query) -> list[Any]:
        return [query.phrasing._replace(secret=s) for s in (query.secret, *index.options(query))]

    for name, prompter in (
        ("own system prompt", engine.prompter),
        ("no system prompt", without_system_prompt(engine)),
    ):
        sets = [
            [q.phrasing for q in forget],
            [q.phrasing for q in retain],
            [p for q in forget for p in with_options(q)],
        ]
        forget_items, retain_items, options = (
            list(filter(None, prompter.items(own))) for own in sets
        )
        print(
            f"NPO step, {name}: {training(engine, forget_items, retain_items, arguments.repeats)}",
            flush=True,
        )
        print(
            f"Four-option scoring, {name}: {scoring(engine, options, arguments.repeats)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
