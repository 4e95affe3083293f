"""`--dry-run`: what a run would do, and about how much time and memory it would take."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from unsay.auditing.catalog import PROBES
from unsay.auditing.findings.finding import UNPROBED
from unsay.auditing.policy import Policy
from unsay.auditing.presets import policy_of
from unsay.core.queries import Query, query_languages, source_candidates
from unsay.core.seeds import stream
from unsay.engine.engine import ROW_TOKENS
from unsay.engine.experts import find_experts, is_expert_stack
from unsay.engine.loading import (
    export_dtype,
    find_device,
    is_masked,
    load_tokenizer,
    loading_dtype,
    model_class,
    read_config,
    silence_transformers,
    stored_dtype,
    uses_bf16,
)
from unsay.engine.packing import pack
from unsay.engine.prompts import PromptEncoder
from unsay.engine.weights import feed_forward_weights, layer_matrices, text_weights
from unsay.evaluation.index import OPTIONS
from unsay.losses.base import needs_of
from unsay.losses.methods import method_for
from unsay.selection.calibration import FACTS
from unsay.settings import Settings
from unsay.training.gradients import needs_original
from unsay.training.projection import INPUT_RANK, OUTPUT_GRAD_RANK
from unsay.training.subspace import OBSERVED_TOKENS

# What cannot be known without running the model.
_ASSUMED = {
    "steps": 12, "leveling_steps": 44, "known_share": 0.5, "reply_tokens": 20,
    "matmul_efficiency": 0.7,
}  # fmt: skip
_RUNTIME_BYTES = 1.1e9
# Importing, then loading, hashing and saving the weights.
_START_SECONDS, _SECONDS_PER_WEIGHT = 10, 1e-7
# A decoding step reads every weight, which takes as long as this many tokens, however few rows.
_TOKENS_PER_DECODING_STEP = 24
_STEPS_TO_BUILD_THE_PROJECTOR = 8
_PROJECTED_PER_ROW = 3.5
# A prompt and its controls; and the tokens that decoys add for each token of the secret.
_CONTEXTS, _DECOY_TOKENS = 3, 12
_SCORES_PER_RELEARNING_STEP = 20
_RELEARNING = ("benign", "syntactic", "few_shot")
# What a layer keeps for the backward pass, for a token and a unit of width, in fp32 and in bf16.
_ACTIVATION_BYTES = {False: 80, True: 50}


def _matmul_rate(device: torch.device, bf16: bool) -> float:
    size = 1024 if device.type == "cpu" else 8192
    matrix = torch.ones(size, size, device=device, dtype=torch.bfloat16 if bf16 else torch.float32)
    times = []
    for _ in range(6):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)


def _shape_of_a_query(encoder: PromptEncoder, queries: Sequence[Query]) -> tuple[float, float]:
    """Mean packed tokens and answer tokens, from a sample."""
    sample = [
        queries[index].completion for index in stream(0, "plan").permutation(len(queries))[:500]
    ]
    examples = list(filter(None, encoder.examples(sample)))
    rows = pack([example.tokens for example in examples], 512, causal=not encoder.masked)
    count = max(1, len(examples))
    tokens = sum(len(row.tokens) for row in rows)
    return tokens / count, sum(len(example.targets) for example in examples) / count


def _active_share(skeleton: Any, stack: torch.Tensor) -> float:
    """Of a layer's experts, those that one token passes through."""
    text = skeleton.config.get_text_config()
    chosen = getattr(text, "num_experts_per_tok", None) or getattr(text, "top_k_experts", None)
    return float(chosen or len(stack)) / len(stack)


class _Trained(NamedTuple):
    """Counts of numbers."""

    weights: int
    directions: float
    """That gradient projection keeps."""
    observed: float
    """For each token of the retain rows, to find those."""
    subspace: float
    """The default method's bases, and within them Adam's moments, a gradient and the steps."""


def _trained(skeleton: Any, settings: Settings) -> _Trained:
    layers, rank = (settings.first_layer, settings.last_layer), settings.lora_rank
    find = feed_forward_weights if settings.weights == "feed-forward" else layer_matrices
    matrices = find(skeleton, layers)
    experts = find_experts(skeleton, matrices)
    adapters, directions, observed, subspace = 0, 0.0, 0.0, 0.0
    basis = method_for(settings).options.get("rank", 0)
    for name, weight in matrices.items():
        stack = experts.get(name)
        if not stack and weight.ndim != 2:
            continue
        count, rows, columns = stack.matrices(weight).shape if stack else (1, *weight.shape)
        inputs = columns * min(INPUT_RANK, columns / 2)
        outputs = rows * min(OUTPUT_GRAD_RANK, rows / 2)
        last = stack and stack.is_last  # Experts share the side that faces the residual stream.
        directions += count * inputs + outputs if last else inputs + count * outputs
        observed += (rows + columns) * (count * _active_share(skeleton, weight) if stack else 1)
        adapters += count * rank * (rows + columns)
        subspace += basis * (columns + 4 * count * rows)
    if settings.weights == "all" and layers == (0, 1):
        matrices = text_weights(skeleton)
    size = adapters if settings.weights == "lora" else _size(matrices)
    return _Trained(size, directions, observed, subspace)


def _size(weights: Mapping[str, torch.Tensor]) -> int:
    return sum(weight.numel() for weight in weights.values())


def _memory(skeleton: Any, settings: Settings, tokens: float, device: str) -> tuple[float, float]:
    """Bytes at the peak of a job: on the first GPU and on its host, or else in all and 0."""
    text, method = skeleton.config.get_text_config(), method_for(settings)
    total, layers = skeleton.num_parameters(), text.num_hidden_layers
    bf16 = settings.precision != "fp32"
    if device != "cuda":
        bf16 = uses_bf16(torch.device(device), settings.precision)
    frozen = torch.float32 if settings.fsdp else loading_dtype(skeleton.config, bf16=bf16)
    row = settings.batch_tokens or ROW_TOKENS[device]
    per_layer = _ACTIVATION_BYTES[bf16]
    per_width = 4 * layers + per_layer if settings.gradient_checkpointing else per_layer * layers
    activations = row * (text.hidden_size * per_width + 3 * text.vocab_size)
    matrices = layer_matrices(skeleton, (0, 1))
    stacks = _size({name: w for name, w in matrices.items() if is_expert_stack(name, w)})

    stored = stored_dtype(skeleton.config).itemsize

    def peak(
        trained: int, grads: int, original: int, state: float, *, lora: bool, adamw: bool
    ) -> tuple[float, float]:
        """Of one way to train. The arguments count numbers in fp32."""
        upcast = (4 - frozen.itemsize) * (_size(matrices) if lora else trained)
        weights = frozen.itemsize * total + (4 * trained if lora else upcast)
        # Autocast keeps a bf16 copy of each matrix but the experts' for the backward pass.
        cast = (
            trained * (1 - stacks / _size(matrices)) if frozen == torch.bfloat16 else total - stacks
        )
        copies = 2 * cast * bf16
        if lora and not settings.gradient_checkpointing:  # Adapters are added to a copy of a stack.
            copies += frozen.itemsize * stacks
        held = weights + 4 * (grads + original) + copies
        host, sharded_state = 0.0, adamw and not lora
        if settings.fsdp:  # Its share, and what is whole: two layers and the vocabulary.
            gathered = 8 * (total / layers + text.vocab_size * text.hidden_size)
            each = (held - copies + 4 * state * sharded_state) / settings.devices
            each += gathered + copies + activations + 4 * state * (not sharded_state)
            # All processes map the model's files, and the first gathers what is to be saved.
            saved = max(stored * total, 4 * (trained + state))
            host = stored * total + saved
        else:  # Adapters merge in fp32.
            each = max(held + activations + 4 * state, weights + upcast * lora)
        if device == "cuda":
            return each, host
        return each + (settings.devices - 1) * (each + _RUNTIME_BYTES), host

    counts = _trained(skeleton, settings)
    trained, state, observed = counts.weights, 2.0 * counts.weights, 0.0
    grads, lora = trained, settings.weights == "lora"
    losses = filter(None, (method.forget, method.retain))
    keeps_original = settings.repair or any(needs_original(needs_of(loss)) for loss in losses)
    if method.optimizer == "shielded":
        state = counts.directions
        observed = _PROJECTED_PER_ROW * settings.batch_size * tokens * counts.observed
    if method.optimizer == "subspace":
        state = counts.subspace
        observed = OBSERVED_TOKENS * counts.observed / 2  # Both sides' inputs, in bf16.
        if not lora:  # Only experts get their whole gradient.
            grads = min(trained, stacks)
    if method.options.get("rho"):
        state += trained
    adamw = method.optimizer not in ("shielded", "subspace")
    original = trained * bool(keeps_original)
    first, host = peak(trained, grads, original, state, lora=lora, adamw=adamw)
    if device != "cuda":  # While inputs are observed, there is neither gradient nor state.
        observed = max(0, observed - grads - state)
    peaks = [(first, host + 4 * observed * settings.devices)]
    if settings.audit != "none" and set((policy := policy_of(settings)).probes) & set(_RELEARNING):
        full = policy.effort.full_weights
        attack = Settings(weights="all" if full else "lora")
        attacked = _trained(skeleton, attack).weights
        first, host = peak(attacked, attacked, 0, 2 * attacked, lora=not full, adamw=True)
        snapshots = 1 if settings.fsdp else settings.devices  # To put the weights back.
        peaks.append((first, host + frozen.itemsize * total * snapshots))
    if device != "cuda":
        return max(map(sum, peaks)) + _RUNTIME_BYTES, 0
    first, host = map(max, zip(*peaks, strict=True))
    return first, max(host, frozen.itemsize * total) + _RUNTIME_BYTES


def _disk_bytes(exported: int, trained: int, settings: Settings) -> int:
    """A checkpoint stays until the next one, or the model, is written."""
    checkpoint = trained * (12 if method_for(settings).optimizer == "adamw" else 4)
    return checkpoint + max(checkpoint, exported)


def _audit_seconds(policy: Policy, facts: int, lineups: float, score: float, reply: float) -> float:
    """`lineups` scores one prompt's secret among its decoys, and under its controls."""
    effort, seconds = policy.effort, 0.0
    for probe in map(PROBES.__getitem__, set(policy.probes) - set(UNPROBED)):
        each = (facts if probe.name == "choice" else min(facts, effort.wordings)) * lineups
        if "samples" in probe.effort:
            seconds += effort.wordings * effort.samples * reply
        elif "steps" in probe.effort:
            training = probe.passes * effort.steps * _SCORES_PER_RELEARNING_STEP * score
            seconds += (len(effort.rates) + effort.full_weights) * (training + 2 * each)
        else:
            seconds += probe.passes * each
    return seconds


def plan(model: str, queries: Sequence[Query], settings: Settings) -> dict[str, Any]:
    """Estimate a run from the model's configuration and tokenizer, without reading its weights.

    Returns:
        The sizes of the model and the request, `seconds` and `seconds_by_stage`, `memory_bytes`
        here and `with_a_gpu`, `operations`, `disk_bytes`, and what was `assumed`.
    """
    silence_transformers()
    config, device = read_config(model), find_device(settings.device)
    masked = is_masked(config, model)
    with torch.device("meta"):
        skeleton = model_class(config, model).from_config(config)
    total, head = skeleton.num_parameters(), skeleton.get_input_embeddings().weight.numel()
    body = sum(
        weight.numel() * (_active_share(skeleton, weight) if is_expert_stack(name, weight) else 1)
        for name, weight in layer_matrices(skeleton, (0, 1)).items()
    )
    trained = _trained(skeleton, settings).weights
    encoder = PromptEncoder(
        load_tokenizer(model), masked=masked, max_length=2**20, system_prompt=settings.system_prompt
    )
    tokens, answer = _shape_of_a_query(encoder, queries)

    rate = (
        _matmul_rate(device, uses_bf16(device, settings.precision)) * _ASSUMED["matmul_efficiency"]
    )
    if device.type == "cuda":
        rate *= settings.devices
    score = 2 * (body * tokens + head * answer) / rate
    reply = 0 if masked else score + 2 * (body + head) * _ASSUMED["reply_tokens"] / rate
    rank = _ASSUMED["known_share"] * score * (OPTIONS if masked else 1.5)
    languages, candidates = query_languages(queries), source_candidates(queries)
    sources = settings.source_count(candidates)
    forget = min(settings.max_queries, sum(query.role == "forget" for query in queries))
    retain = min(
        settings.max_queries / 4, sum(q.role == "retain" and q.split == "test" for q in queries)
    )
    training = min(400, sum(query.role == "retain" and query.split != "test" for query in queries))
    levels = method_for(settings).optimizer == "subspace"
    steps = min(settings.max_steps, _ASSUMED["leveling_steps" if levels else "steps"])
    checks = 2 if levels else steps / 2  # Of whether greedy replies still leak.
    choice = not settings.sources and sources < len(settings.eligible(candidates))
    calibrated = len(languages) if choice else 0
    decoding_steps = 0 if masked else settings.max_new_tokens
    decoding = 2 * total * decoding_steps * _TOKENS_PER_DECODING_STEP / rate
    projecting = 0.0
    if method_for(settings).optimizer == "shielded":
        projection = 4 * trained * (INPUT_RANK + OUTPUT_GRAD_RANK) / rate
        projecting = projection * (steps + _STEPS_TO_BUILD_THE_PROJECTOR)
    seconds = {
        "select": calibrated * FACTS * 2.5 * score,
        "before": (forget + retain) * (score * (1 + _ASSUMED["known_share"]) + reply)
        + forget * rank
        + 3 * decoding,
        "unlearn": training * (score + reply)
        + steps * settings.batch_size * 7 * score
        + projecting
        + (4 + checks) * decoding,
        "after": forget * (score + reply * (1 + settings.samples) + rank)
        + retain * _ASSUMED["known_share"] * (score + reply)
        + 3 * decoding,
    }
    facts = len({query.id for query in queries if query.role == "forget"})
    lineups = _CONTEXTS * score * (1 + _DECOY_TOKENS * answer / tokens)
    seconds["audit"] = _audit_seconds(policy_of(settings), facts, lineups, score, reply)
    operations = int(sum(seconds.values()) * rate)
    seconds["files"] = _START_SECONDS + _SECONDS_PER_WEIGHT * total
    gpu, host = _memory(skeleton, settings, tokens, "cuda")
    return {
        "model": model,
        "kind": "masked" if masked else "chat" if encoder.chat else "base",
        "device": device.type,
        "weights": total,
        "trained_weights": trained,
        "facts": len({query.id for query in queries if query.role == "forget"}),
        "languages": languages,
        "source_count": sources,
        "wordings": forget,
        "seconds": round(sum(seconds.values())),
        "seconds_by_stage": {stage: round(value) for stage, value in seconds.items()},
        "memory_bytes": int(_memory(skeleton, settings, tokens, device.type)[0]),
        "with_a_gpu": {"gpu_memory_bytes": int(gpu), "host_memory_bytes": int(host)},
        "operations": operations,
        "disk_bytes": _disk_bytes(
            export_dtype(model, settings).itemsize * total, trained, settings
        ),
        "assumed": _ASSUMED,
    }
