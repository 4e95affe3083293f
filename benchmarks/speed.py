"""unsay against the usual tools, as ratios within one run.

    pip install lm-eval
    python benchmarks/speed.py [step scoring generation forward products] [--device cuda]
    python benchmarks/speed.py default_step --model WORLD/original --facts WORLD/request-0.csv

Both sides get the same token ids, trainable weights, precision and threads, and must agree.
"""

import argparse
import copy
import ctypes
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, softplus

from unsay.core.queries import PromptCompletion
from unsay.engine import products
from unsay.engine.engine import Engine
from unsay.engine.generation import Request
from unsay.engine.internals import trainable
from unsay.engine.loading import load
from unsay.engine.prompts import PromptEncoder, TokenizedExample
from unsay.evaluation.decoys import Decoys
from unsay.expansion.stage import prepare_table
from unsay.losses.forget import npo
from unsay.losses.retain import negative_log_likelihood
from unsay.settings import Settings
from unsay.training.data import seeded_sample
from unsay.training.gradients import Term, accumulate
from unsay.training.optimizers import AdamW, Optimizer, ProjectedDescent
from unsay.training.projection import GradientProjector
from unsay.training.sweep import restoring_weights
from unsay.training.unlearn import STEPS_PER_VALIDATION

FACTS = Path(__file__).parent.parent / "examples" / "capitals.csv"
BETA = 0.1
DECOYS = 31


@contextmanager
def untouched(model: Any) -> Iterator[None]:
    """The model as Transformers loads it, without unsay's matrix products."""
    layers = [module for module in model.modules() if type(module) is products.Linear]
    for layer in layers:
        layer.__class__ = torch.nn.Linear
    yield
    for layer in layers:
        layer.__class__ = products.Linear


def plain_totals(model: Any, examples: list[TokenizedExample]) -> Tensor:
    width = max(len(example.tokens) for example in examples)
    tokens = torch.zeros(len(examples), width, dtype=torch.long)
    mask, labels = torch.zeros_like(tokens), torch.full_like(tokens, -100)
    for row, example in enumerate(examples):
        tokens[row, : len(example.tokens)] = torch.tensor(example.tokens)
        mask[row, : len(example.tokens)] = 1
        labels[row, list(example.positions)] = torch.tensor(example.targets)
    tokens, mask, labels = (part.to(model.device) for part in (tokens, mask, labels))
    logits = model(input_ids=tokens, attention_mask=mask, use_cache=False).logits
    losses = cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
    return -losses.view(len(examples), width).sum(1).cpu()


def plain_npo(
    model: Any, frozen: Any, forget: list[TokenizedExample], retain: list[TokenizedExample]
) -> Tensor:
    with torch.no_grad():
        before = plain_totals(frozen, forget)
    forget_loss = (2 / BETA * softplus(BETA * (plain_totals(model, forget) - before))).mean()
    lengths = torch.tensor([len(example.targets) for example in retain])
    return forget_loss - (plain_totals(model, retain) / lengths).mean()


@dataclass
class Timing:
    value: Any
    seconds: float
    peak: int


def versus(plain: Timing, ours: Timing) -> str:
    return (
        f"{plain.seconds / ours.seconds:.1f}x ({plain.seconds:.2f} s against {ours.seconds:.2f} s)"
    )


def agree(plain: Timing, ours: Timing) -> None:
    gap = float((plain.value - ours.value).norm() / plain.value.norm())
    assert gap < 1e-3, f"the two sides disagree by {gap:.2g}"


class Races:
    def __init__(self, engine: Engine, options: argparse.Namespace) -> None:
        self.engine, self.model, self.options = engine, engine.model, options
        self.cuda = engine.runner.device.type == "cuda"
        self.queries = queries = prepare_table(options.facts, Settings()).queries
        self.forget, self.retain = (
            [query for query in queries if query.role == role] for role in ("forget", "retain")
        )
        self.projector: GradientProjector | None = None

    def examples(self, completions: list[PromptCompletion]) -> list[TokenizedExample]:
        return list(filter(None, self.engine.encoder.examples(completions)))

    def timed(self, work: Callable[[], Any]) -> Timing:
        """On one thread the clock is the process's own, which other load hardly moves."""
        alone = not self.cuda and torch.get_num_threads() == 1
        clock, times = time.process_time if alone else time.perf_counter, []
        if self.cuda:
            torch.cuda.reset_peak_memory_stats()
        else:
            ctypes.CDLL("libc.so.6").malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        for _ in range(self.options.repeats):
            started, value = clock(), work()
            if self.cuda:
                torch.cuda.synchronize()
            times.append(clock() - started)
        status = Path("/proc/self/status").read_text()
        peak = 1024 * int(status.partition("VmHWM:")[2].split()[0])
        peak = torch.cuda.max_memory_allocated() if self.cuda else peak
        return Timing(value, statistics.median(times), peak)

    def step(self) -> str:
        """With AdamW on both sides, then with projection. Steps have length 0, to be alike."""
        engine, rows = self.engine, self.options.rows
        forget = self.examples([query.completion for query in seeded_sample(self.forget, rows, 0)])
        retain = self.examples(
            [query.completion for query in seeded_sample(self.retain, rows * 2 // 3, 0)]
        )
        reference = engine.score(forget)
        with trainable(engine, (0, 1)) as weights:

            def gradients() -> Tensor:
                return torch.cat([weight.grad.flatten()[::97] for weight in weights.values()])

            # Enough rows for the projector's full rank. Made once in a run, so it is not timed.
            protected = self.examples(
                [query.completion for query in seeded_sample(self.retain, 28, 0)]
            )
            self.projector = self.projector or GradientProjector(engine, weights, protected)

            def packed(optimizer: Optimizer) -> Tensor:
                terms = [
                    Term(partial(npo, beta=BETA), forget, reference=reference),
                    Term(negative_log_likelihood, retain),
                ]
                accumulate(engine, terms)
                values = gradients()
                optimizer.slope()
                optimizer.step(0)
                return values

            def padded() -> Tensor:
                plain_npo(self.model, frozen, forget, retain).backward()
                values = gradients()
                adam.step()
                adam.zero_grad()
                return values

            def warmed(step: Callable[[], Any]) -> None:
                """Adam's moments exist from the second step on."""
                for weight in weights.values():
                    weight.grad = torch.zeros_like(weight)
                step()
                self.model.zero_grad()

            projected = self.timed(partial(packed, ProjectedDescent(self.projector)))
            optimizer = AdamW(weights)
            warmed(partial(optimizer.step, 0))
            ours = self.timed(partial(packed, optimizer))
            del optimizer
            with untouched(self.model):
                frozen = copy.deepcopy(self.model)
                adam = torch.optim.AdamW(weights.values(), lr=0, fused=True)
                warmed(adam.step)
                plain = self.timed(padded)
        agree(plain, ours)
        agree(plain, projected)
        return "; projected, ".join(
            f"{versus(plain, side)}, at {side.peak / plain.peak:.0%} of {plain.peak / 1e9:.1f} GB"
            for side in (ours, projected)
        )

    def default_step(self) -> str:
        """Four steps and their validation, against one padded step on the mean of their rows.

        The losses differ, so here only the rows' scores must agree.
        """
        engine, drawn = self.engine, []
        with restoring_weights(engine, self.queries, Settings()) as begin:
            trial = begin(["eng_Latn"])
            stepper, backward = trial.stepper, trial.stepper._backward

            def recorded(rows: list[Any], scales: list[float]) -> Any:
                drawn.extend(rows)
                return backward(rows, scales)

            def validated_steps() -> None:
                drawn.clear()
                trial.advance(STEPS_PER_VALIDATION)
                trial.data.forget_validation.residual(engine)
                stepper.validate(trial.data.retained_access())

            stepper._backward = recorded
            ours = self.timed(validated_steps)
            ours.seconds /= STEPS_PER_VALIDATION
            forget, retain = (
                [row.example for row in drawn if bool(row.fact) == erased][::STEPS_PER_VALIDATION]
                for erased in (True, False)
            )
            ours.value = engine.score(forget).total
            with untouched(self.model):
                frozen = copy.deepcopy(self.model)
                adam = torch.optim.AdamW(stepper.weights.values(), lr=0, fused=True)

                def padded() -> None:
                    plain_npo(self.model, frozen, forget, retain).backward()
                    adam.step()
                    adam.zero_grad()

                plain = self.timed(padded)
                plain.value = plain_totals(self.model, forget).detach()
        agree(plain, ours)
        return f"{versus(plain, ours)}, with {len(forget)} forget and {len(retain)} other rows"

    def scoring(self) -> str:
        """Each part of a secret that has 31 decoys, and those, after the fact's prompt."""
        from lm_eval.models.huggingface import HFLM

        decoys = Decoys(self.queries, 0, "audit")
        facts = list({query.id: query for query in self.forget}.values())
        lineups = (lineup for q in facts for lineup in decoys.lineups(q, q.completion, 1))
        full = [lineup for lineup in lineups if len(lineup.part.candidates) == 1 + DECOYS]
        assert full, f"no fact of {self.options.facts} has {DECOYS} decoys"
        examples = self.examples([
            lineup.contexts[0]._replace(secret=candidate)
            for lineup in full[: self.options.facts_scored]
            for candidate in lineup.part.candidates
        ])  # fmt: skip
        requests = [
            (None, list(example.tokens[: example.positions[0] + 1]), list(example.targets))
            for example in examples
        ]

        def harness(backend: Any) -> Tensor:
            values = backend._loglikelihood_tokens(requests, disable_tqdm=True)
            return torch.tensor([total for total, _ in values])

        ours = self.timed(lambda: self.engine.score(examples).total)
        with untouched(self.model):
            backend = partial(HFLM, self.model, tokenizer=copy.deepcopy(self.engine.tokenizer))
            tried = [
                self.timed(partial(harness, backend(batch_size=size)))
                for size in self.options.batch_sizes
            ]
        plain = min(tried, key=lambda timing: timing.seconds)
        agree(plain, ours)
        return f"{versus(plain, ours)}, for {len(examples)} candidates"

    def generation(self) -> str:
        """Greedy replies, with the token budget of a run."""
        engine, settings = self.engine, Settings()
        asked = self.forget[: self.options.questions]
        prompts = engine.encoder.prompts([query.question for query in asked])
        budget, width, pad = settings.max_new_tokens, max(map(len, prompts)), 0
        tensor = engine.runner.tensor
        inputs = {
            "input_ids": tensor([[pad] * (width - len(p)) + list(p) for p in prompts]),
            "attention_mask": tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts]),
        }

        def batched() -> list[str]:
            values = self.model.generate(**inputs, max_new_tokens=budget, do_sample=False)
            return list(engine.tokenizer.batch_decode(values[:, width:], skip_special_tokens=True))

        ours = self.timed(lambda: engine.generate([Request(prompt, budget) for prompt in prompts]))
        with untouched(self.model):
            plain = self.timed(batched)
        assert plain.value == [reply.text for reply in ours.value], "the replies differ"
        return versus(plain, ours)

    def products(self) -> str:
        """unsay's own scoring and generation, without and with its products through oneDNN."""
        engine, queries = self.engine, self.forget[: self.options.questions]
        examples = self.examples([query.completion for query in queries])
        prompts = engine.encoder.prompts([query.question for query in queries])
        requests = [Request(prompt, Settings().max_new_tokens) for prompt in prompts]
        works = (lambda: engine.score(examples).total, lambda: engine.generate(requests))
        scoring, generation = map(self.timed, works)
        with untouched(self.model):
            plain_scoring, plain_generation = map(self.timed, works)
        agree(plain_scoring, scoring)
        assert plain_generation.value == generation.value, "the replies differ"
        gains = versus(plain_scoring, scoring), versus(plain_generation, generation)
        return "scoring {}; generation {}".format(*gains)

    def forward(self) -> str:
        """Only the products with weights count as work; attention and the rest are overhead."""
        examples = self.examples(
            [query.completion for query in self.forget[: 4 * self.options.questions]]
        )
        work: list[int] = []
        hooks = [
            module.register_forward_hook(
                lambda linear, _, output: work.append(2 * output.numel() * linear.in_features)
            )
            for module in self.model.modules()
            if isinstance(module, torch.nn.Linear)
        ]
        ours = self.timed(lambda: self.engine.score(examples))
        for hook in hooks:
            hook.remove()
        size = 8192 if self.cuda else 1536
        square = torch.randn(size, size, device=self.engine.runner.device)
        layer = torch.nn.Linear(size, size, bias=False, device=square.device).requires_grad_(False)
        products.speed_up(layer, self.engine.runner.copies)
        ways = [partial(layer, square), partial(torch.mm, square, square)] * 2
        best = 2 * size**3 / min(self.timed(way).seconds for way in ways)
        rate = sum(work) / self.options.repeats / ours.seconds
        return f"{rate / best:.0%} ({rate / 1e9:.0f} of {best / 1e9:.0f} GFLOP/s)"


def without_system_prompt(engine: Engine) -> PromptEncoder:
    tokenizer = copy.deepcopy(engine.tokenizer)
    tokenizer.chat_template = (
        "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n"
    )
    return PromptEncoder(tokenizer, masked=False, max_length=engine.max_length)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "races", nargs="*", default=["step", "scoring", "generation", "forward", "products"]
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--facts", type=Path, default=FACTS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--rows", type=int, default=Settings().batch_size, help="forget rows a step"
    )
    parser.add_argument("--questions", type=int, default=64)
    parser.add_argument("--facts-scored", type=int, default=4)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[8, 32, 128])
    options = parser.parse_args()
    engine = load(options.model, Settings(precision="fp32", device=options.device))
    encoders = {"own template": engine.encoder}
    if "system" in (engine.tokenizer.chat_template or ""):
        encoders["no system prompt"] = without_system_prompt(engine)
    for race in options.races:
        races = Races(engine, options)
        for name, engine.encoder in encoders.items():
            print(f"{race}, {name}: {getattr(races, race)()}", flush=True)


if __name__ == "__main__":
    main()
