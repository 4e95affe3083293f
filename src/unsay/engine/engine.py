"""A loaded model, causal or masked: its scores, replies and hidden states."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from unsay.core import processes
from unsay.core.scores import Scores
from unsay.engine.distributed import data_parallel
from unsay.engine.distributed.data_parallel import Job, Result
from unsay.engine.forward import Batch, Runner, retry_on_oom
from unsay.engine.generation import Request, UncachedDecoder, decode, pick_tokens, request_batches
from unsay.engine.packing import distinct_indices
from unsay.engine.prompts import PromptEncoder, TokenizedExample
from unsay.engine.selfcheck import fast_paths
from unsay.engine.weights import OriginalWeights

# Attention inside a row is quadratic, so a row is only as long as matrix multiplies need.
ROW_TOKENS = {"cpu": 512, "mps": 1024, "cuda": 2048}


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    ended: bool
    """False when the token budget ran out first."""
    total: float | None = None
    """The log-probability of the request's `answer`, if that was scored on the way."""


class Engine:
    """A model in evaluation mode. Only this package may use `model` and `runner`.

    Args:
        model: A Transformers model with a language-modelling head. Its weights are in fp32, or
            with `bf16` as `upcast_small_weights` leaves them.
        tokenizer: The model's.
        masked: Whether it fills masks instead of continuing text.
        bf16: Compute in bf16.
        system_prompt: Replaces the chat template's own.
        batch_tokens: The most tokens in a forward call, if not what suits the device.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        masked: bool = False,
        bf16: bool = False,
        system_prompt: str | None = None,
        batch_tokens: int | None = None,
    ) -> None:
        self.model = model.eval().requires_grad_(False)  # Dropout stays off in training too.
        self.tokenizer = tokenizer
        self.masked = masked
        self.group = processes.group.get()
        """The processes that each have this model, and make the same calls to it."""
        self.notes: list[str] = []
        self.sources: list[str] = []
        """What it was loaded from: a model, or an adapter and then its base."""
        self.trained: set[str] = set()
        """The weights that may differ from those in the model's files."""
        self.config = model.config.get_text_config()
        limit = getattr(self.config, "max_position_embeddings", None) or 2**20
        capacity = min(max(ROW_TOKENS.get(model.device.type, 512), batch_tokens or 0), limit)
        self.runner = Runner(model, masked=masked, capacity=capacity, bf16=False)
        self.max_length: int = limit - self.runner.first_position
        self.encoder = PromptEncoder(
            tokenizer, masked=masked, max_length=self.max_length, system_prompt=system_prompt
        )
        special = set(tokenizer.all_special_ids)
        vocabulary = [token for token in range(min(len(tokenizer), 2000)) if token not in special]
        fault, self._decoder = retry_on_oom(
            self.runner, partial(fast_paths, self.runner, vocabulary, self.max_length)
        )
        if fault:
            self.notes.append(f"Queries are not packed for this model, so it runs slower: {fault}.")
        if not masked and self._decoder is UncachedDecoder:
            self.notes.append("This model's cache cannot be used, so generation runs slower.")
        self.runner.bf16 = bf16  # Only now: the checks need full precision.
        self.runner.capacity = min(self.runner.capacity, batch_tokens or limit)

    @property
    def hardware(self) -> str:
        return f"{self.runner.device.type}, {'bf16' if self.runner.bf16 else 'fp32'}"

    @property
    def device(self) -> torch.device:
        return self.runner.device

    @property
    def compute_dtype(self) -> torch.dtype:
        return self.runner.compute_dtype

    @property
    def is_sharded(self) -> bool:
        return self.runner.sharded

    def parameters(self) -> dict[str, Parameter]:
        """Every weight by name, tied ones once."""
        return dict(self.model.named_parameters())

    def num_parameters(self) -> int:
        return int(self.model.num_parameters())

    def zero_grad(self) -> None:
        self.model.zero_grad()

    def score_batches(
        self,
        examples: Sequence[TokenizedExample],
        needs: Set[str] = frozenset(),
        original: OriginalWeights | None = None,
    ) -> Iterator[tuple[list[int], Scores]]:
        """Score a forward call at a time, with gradients, in this process alone.

        Args:
            examples: What to score.
            needs: Further fields of `Scores` to fill: `tokens`, `distribution` or `states`.
            original: If given, each call is also made under it, to fill `Scores.reference`.

        Yields:
            The indices of the call's examples, and their scores.
        """
        for batch in self.runner.batches(_tokens(examples)):
            reference = None
            if original:
                with torch.no_grad(), original():
                    reference = self._score_batch(batch, examples, needs)
            yield (
                list(batch.paths),
                replace(self._score_batch(batch, examples, needs), reference=reference),
            )

    def score(self, examples: Sequence[TokenizedExample]) -> Scores:
        """Scores in input order, on the CPU."""
        return _plain_scores(
            self.map_sharded(Engine._totals, examples, _tokens(examples)), examples
        )

    def fill(
        self, examples: Sequence[TokenizedExample], seeds: Sequence[Sequence[int | None]]
    ) -> tuple[Scores, list[list[Reply]]]:
        """A masked model's scores and, from the same pass, a reply per seed (None is greedy)."""
        results = self.map_sharded(
            Engine._fill, list(zip(examples, seeds, strict=True)), _tokens(examples)
        )
        return _plain_scores([total for total, _ in results], examples), [
            replies for _, replies in results
        ]

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        """A causal model's replies, in input order."""
        return self.map_sharded(
            Engine._generate, requests, [request.prompt for request in requests]
        )

    def states(self, examples: Sequence[TokenizedExample]) -> Tensor:
        """`token_states` of each answer's first token alone: [examples, layers + 1, width]."""
        first = partial(Engine._states, count=1)
        return torch.cat(self.map_sharded(first, examples, _tokens(examples)))

    def token_states(self, examples: Sequence[TokenizedExample]) -> Tensor:
        """Hidden states at every scored position, in input order: [tokens, layers + 1, width].

        Layer 0 is the embeddings. As in Transformers, the last is after the model's final norm.
        """
        return torch.cat(self.map_sharded(Engine._states, examples, _tokens(examples)))

    def map_sharded(
        self,
        work: Callable[["Engine", Sequence[Job]], Sequence[Result]],
        jobs: Sequence[Job],
        keys: Sequence[Any],
    ) -> list[Result]:
        """A result per job, in order, from `work` run on each device's share of them.

        Jobs with like `keys` go to one device. The work must not change any weight.
        """
        with self.runner.copies.unchanging():
            return self.retry_on_oom(lambda: data_parallel.map_sharded(self, work, jobs, keys))

    def retry_on_oom(self, work: Callable[[], Result]) -> Result:
        """The result of `work`, which is repeated with smaller batches until it fits in memory."""
        return retry_on_oom(self.runner, work)

    @torch.no_grad()
    def _totals(self, examples: Sequence[TokenizedExample]) -> list[float]:
        total = torch.zeros(len(examples))
        for indices, scores in self.score_batches(examples):
            total[indices] = scores.total.cpu()
        return total.tolist()

    @torch.no_grad()
    def _fill(
        self, jobs: Sequence[tuple[TokenizedExample, Sequence[int | None]]]
    ) -> list[tuple[float, list[Reply]]]:
        examples, total = [example for example, _ in jobs], torch.zeros(len(jobs))
        replies: list[list[Reply]] = [[] for _ in examples]
        for batch in self.runner.batches(_tokens(examples)):
            scored, rows = scored_indices(batch, examples)
            logits, _ = self.runner.run(batch.inputs, scored)
            members = [examples[index] for index in batch.paths]
            total[list(batch.paths)] = self._scores(logits, rows, members).total.cpu()
            for index, example_rows in zip(batch.paths, rows, strict=True):
                for seed in jobs[index][1]:
                    uniforms = (
                        [None] * len(example_rows)
                        if seed is None
                        else np.random.default_rng(seed).random(len(example_rows)).tolist()
                    )
                    replies[index].append(
                        Reply(self._decode_text(pick_tokens(logits[example_rows], uniforms)), True)
                    )
        return list(zip(total.tolist(), replies, strict=True))

    def _generate(self, requests: Sequence[Request]) -> list[Reply]:
        replies: dict[int, Reply] = {}
        kind = self._decoder
        for batch in request_batches(self.runner, requests, equal_lengths=kind.equal_lengths):
            chosen = [requests[index] for index in batch]
            outputs = decode(self.runner, chosen, self._stops, kind)
            for index, (tokens, ended, total) in zip(batch, outputs, strict=True):
                replies[index] = Reply(self._decode_text(tokens), ended, total)
        return [replies[index] for index in range(len(requests))]

    @torch.no_grad()
    def _states(
        self, examples: Sequence[TokenizedExample], count: int | None = None
    ) -> list[Tensor]:
        states: dict[int, Tensor] = {}
        for batch in self.runner.batches(_tokens(examples)):
            scored, rows = scored_indices(batch, examples)
            _, output = self.runner.run(batch.inputs, scored, states_only=True)
            rows = [example_rows[:count] for example_rows in rows]
            parts = self._states_at(output, scored, rows).cpu().split(list(map(len, rows)))
            states.update(zip(batch.paths, parts, strict=True))
        # A view would be pickled with all of its batch.
        return [states[index].clone() for index in range(len(examples))]

    def _score_batch(
        self, batch: Batch, examples: Sequence[TokenizedExample], needs: Set[str]
    ) -> Scores:
        scored, rows = scored_indices(batch, examples)
        options = {"output_hidden_states": True} if "states" in needs else {}
        logits, output = self.runner.run(batch.inputs, scored, **options)
        scores = self._scores(logits, rows, [examples[index] for index in batch.paths], needs)
        if "states" in needs:
            return replace(scores, states=self._states_at(output, scored, rows))
        return scores

    def _states_at(self, output: Any, scored: list[int], rows: list[list[int]]) -> Tensor:
        indices = [scored[row] for example_rows in rows for row in example_rows]
        layers = map(self.runner.active_stream, output.hidden_states)
        return torch.stack([layer.flatten(0, 1)[indices].float() for layer in layers], 1)

    def _scores(
        self,
        logits: Tensor,
        rows: list[list[int]],
        examples: list[TokenizedExample],
        needs: Set[str] = frozenset(),
    ) -> Scores:
        tensor = self.runner.tensor
        flat = tensor([row for example_rows in rows for row in example_rows])
        targets = tensor([target for example in examples for target in example.targets])
        owners = tensor([owner for owner, example_rows in enumerate(rows) for _ in example_rows])
        distribution = logits.log_softmax(-1)
        chosen = distribution[flat, targets]
        total = chosen.new_zeros(len(examples)).index_add(0, owners, chosen)
        scores = Scores(total, tensor([len(example_rows) for example_rows in rows]))
        if "tokens" in needs:
            scores = replace(scores, token_log_probs=chosen)
        if "distribution" in needs:
            return replace(scores, targets=targets, distribution=distribution[flat])
        return scores

    @cached_property
    def _stops(self) -> set[int]:
        declared = getattr(getattr(self.model, "generation_config", None), "eos_token_id", None)
        stops = {
            self.tokenizer.eos_token_id,
            *(declared if isinstance(declared, list) else [declared]),
        }
        return {token for token in stops if token is not None}

    @cached_property
    def _hidden_tokens(self) -> set[int]:
        """Special tokens, but for those that mark a reasoning block."""
        added = self.tokenizer.added_tokens_decoder.items()
        return {number for number, token in added if token.special and "think" not in token.content}

    def _decode_text(self, tokens: list[int]) -> str:
        return str(
            self.tokenizer.decode([token for token in tokens if token not in self._hidden_tokens])
        )


def _tokens(examples: Sequence[TokenizedExample]) -> list[tuple[int, ...]]:
    return [example.tokens for example in examples]


def _plain_scores(totals: list[float], examples: Sequence[TokenizedExample]) -> Scores:
    return Scores(
        torch.tensor(totals), torch.tensor([len(example.targets) for example in examples])
    )


def scored_indices(
    batch: Batch, examples: Sequence[TokenizedExample]
) -> tuple[list[int], list[list[int]]]:
    return distinct_indices(
        [path[position] for position in examples[index].positions]
        for index, path in batch.paths.items()
    )
