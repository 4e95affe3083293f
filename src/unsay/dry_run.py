"""`--dry-run`: what a run would do, and about how much time and memory it would take."""

import time
from collections.abc import Sequence
from typing import Any

import torch

from unsay.auditing.catalog import PROBES
from unsay.auditing.findings.finding import UNPROBED
from unsay.auditing.policy import Policy
from unsay.auditing.presets import policy_of
from unsay.core.queries import Query, query_languages, source_candidates
from unsay.core.seeds import stream
from unsay.engine.engine import ROW_TOKENS
from unsay.engine.loading import (
    export_dtype,
    find_device,
    is_masked,
    load_tokenizer,
    model_class,
    read_config,
    silence_transformers,
    uses_bf16,
)
from unsay.engine.packing import pack
from unsay.engine.prompts import PromptEncoder
from unsay.engine.weights import feed_forward_weights, layer_matrices
from unsay.evaluation.index import OPTIONS
from unsay.losses.base import needs_of
from unsay.losses.methods import method_for
from unsay.selection.calibration import FACTS
from unsay.settings import Settings
from unsay.training.gradients import needs_original
from unsay.training.projection import INPUT_RANK, OUTPUT_GRAD_RANK

# What cannot be known without running the model.
_ASSUMED = {"steps": 12, "known_share": 0.5, "reply_tokens": 20, "matmul_efficiency": 0.7}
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


def _trained_shapes(skeleton: Any, settings: Settings) -> list[tuple[int, int]]:
    """The outputs and inputs of each matrix that trains."""
    layers = (settings.first_layer, settings.last_layer)
    find = feed_forward_weights if settings.weights == "feed-forward" else layer_matrices
    weights = list(find(skeleton, layers).values())
    if settings.weights == "all" and layers == (0, 1):
        weights = list(skeleton.parameters())
    shapes = [(len(weight), weight.numel() // len(weight)) for weight in weights]
    if settings.weights != "lora":
        return shapes
    rank = settings.lora_rank
    return [shape for rows, columns in shapes for shape in ((rank, columns), (rows, rank))]


def _memory(skeleton: Any, settings: Settings, tokens: float) -> dict[str, float]:
    """Bytes at the peak of training: on the CPU alone, or on the first GPU and its host."""
    text, method = skeleton.config.get_text_config(), method_for(settings)
    shapes, total = _trained_shapes(skeleton, settings), skeleton.num_parameters()
    trained = sum(rows * columns for rows, columns in shapes)
    losses = filter(None, (method.forget, method.retain))
    keeps_original = settings.repair or any(needs_original(needs_of(loss)) for loss in losses)
    original = trained if keeps_original else 0
    state, observed = 2.0 * trained, 0.0
    if method.optimizer == "shielded":
        state = sum(
            rows * min(OUTPUT_GRAD_RANK, rows / 2) + columns * min(INPUT_RANK, columns / 2)
            for rows, columns in shapes
        )
        observed = _PROJECTED_PER_ROW * settings.batch_size * tokens * sum(map(sum, shapes))
    if method.options["rho"]:
        state += trained

    def replica(device: str) -> float:
        row = min(ROW_TOKENS[device], settings.batch_tokens or ROW_TOKENS[device])
        layers = text.num_hidden_layers
        per_width = layers + 20 if settings.gradient_checkpointing else 20 * layers
        activations = row * (text.hidden_size * per_width + 0.75 * text.vocab_size)
        held = total + trained + original
        if settings.fsdp:  # Its share, and what is gathered: two layers and the vocabulary.
            gathered = 2 * total / layers + 2 * text.vocab_size * text.hidden_size
            held = held / settings.devices + gathered
        return float(held + activations)

    if settings.fsdp:
        host = 4 * (total + 2 * trained + original + max(state, observed)) + _RUNTIME_BYTES
        each = 4 * replica("cpu") + _RUNTIME_BYTES
        return {"cpu": host + settings.devices * each, "gpu": 4 * replica("cuda"), "host": host}
    # The last safe weights are held twice while they are replaced, when there is no gradient.
    return {
        "cpu": settings.devices * (4 * replica("cpu") + _RUNTIME_BYTES)
        + 4 * (trained + max(state, observed - trained)),
        "gpu": 4 * (replica("cuda") + state),
        "host": 4 * max(total, trained + max(trained, observed)) + _RUNTIME_BYTES,
    }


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
    body = sum(w.numel() for w in skeleton.base_model.parameters()) - head
    trained = sum(rows * columns for rows, columns in _trained_shapes(skeleton, settings))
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
    steps = min(settings.max_steps, _ASSUMED["steps"])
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
        + (4 + steps / 2) * decoding,
        "after": forget * (score + reply * (1 + settings.samples) + rank)
        + retain * _ASSUMED["known_share"] * (score + reply)
        + 3 * decoding,
    }
    facts = len({query.id for query in queries if query.role == "forget"})
    lineups = _CONTEXTS * score * (1 + _DECOY_TOKENS * answer / tokens)
    seconds["audit"] = _audit_seconds(policy_of(settings), facts, lineups, score, reply)
    operations = int(sum(seconds.values()) * rate)
    seconds["files"] = _START_SECONDS + _SECONDS_PER_WEIGHT * total
    memory = _memory(skeleton, settings, tokens)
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
        "memory_bytes": int(memory["gpu" if device.type == "cuda" else "cpu"]),
        "with_a_gpu": {f"{kind}_memory_bytes": int(memory[kind]) for kind in ("gpu", "host")},
        "operations": operations,
        "disk_bytes": export_dtype(model, settings).itemsize * total + 8 * trained,
        "assumed": _ASSUMED,
    }
