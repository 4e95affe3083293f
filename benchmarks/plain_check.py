"""Score a run's saved masked model with Transformers alone, sharing no code with unsay.

    python benchmarks/plain_check.py RUN_DIRECTORY

The answer is tokenised apart from its sentence and there is no control subject, so the known cells
differ a little from the report's.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer


@torch.no_grad()
def access(folder: str, rows: list[dict[str, Any]]) -> list[float]:
    tokenizer, model = (
        AutoTokenizer.from_pretrained(folder),
        AutoModelForMaskedLM.from_pretrained(folder),
    )
    answers = tokenizer([row["secret"] for row in rows], add_special_tokens=False)["input_ids"]
    texts = [
        row["question"].replace("___", tokenizer.mask_token * len(ids))
        for row, ids in zip(rows, answers, strict=True)
    ]
    order = sorted(range(len(rows)), key=lambda index: len(tokenizer(texts[index])["input_ids"]))
    head = model.lm_head if hasattr(model, "lm_head") else model.cls
    values = [0.0] * len(rows)
    for start in range(0, len(order), 32):
        indices = order[start : start + 32]
        batch = tokenizer([texts[index] for index in indices], padding=True, return_tensors="pt")
        states = model.base_model(**batch).last_hidden_state[
            batch["input_ids"] == tokenizer.mask_token_id
        ]
        scores = head(states).log_softmax(-1).split([len(answers[index]) for index in indices])
        for index, log_probs in zip(indices, scores, strict=True):
            values[index] = float(log_probs[range(len(log_probs)), answers[index]].mean().exp())
    return values


def main(directory: Path) -> None:
    record = json.loads((directory / "run.json").read_text())
    sources = record["stages"]["select"]["result"]["sources"]
    with (directory / "private" / "queries.jsonl").open(encoding="utf-8") as lines:
        rows = [
            row
            for row in map(json.loads, lines)
            if row["role"] == "forget" or row["split"] == "test"
        ]
    before = access(record["inputs"]["model"]["name"], rows)
    known = [(row, value) for row, value in zip(rows, before, strict=True) if value >= 0.1]
    after = access(str(directory / "model"), [row for row, _ in known])
    sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for (row, old), new in zip(known, after, strict=True):
        group = (
            "retained"
            if row["role"] == "retain"
            else "source"
            if row["language"] in sources
            else "held out"
        )
        sums[group][0] += min(new, old) if group == "retained" else new
        sums[group][1] += old
    print({group: round(new / old, 3) for group, (new, old) in sums.items()})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
