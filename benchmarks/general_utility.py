"""Does a general benchmark show the damage that unlearning does to neighbouring facts?

    python benchmarks/general_utility.py MODEL OUT --reading TRAIN.json --utility TEST.json

Both files have SQuAD's layout. A small model that is taught facts alone can no longer answer from a
passage, so this one gets a reading question in each batch. As in CLLPU, each method then unlearns
until the source language is down to the target, whatever else it loses. It resumes.
"""

import argparse
import json
from pathlib import Path

import polars as pl

import unsay
from unsay.core.languages import language_codes
from unsay.core.queries import PromptCompletion
from unsay.data.table import write_table
from unsay.engine.export import export
from unsay.engine.loading import load
from unsay.settings import Settings
from unsay.studies.datasets import World, split_for_teaching
from unsay.studies.experiment import DEFAULT_METHOD, PLAIN_NPO, method_settings
from unsay.studies.metrics import mean, ratio_estimate
from unsay.studies.tables import format_cell
from unsay.studies.tasks import read_tasks
from unsay.training.finetune import FinetuneConfig, batch_sampler, finetune

WORLD, LANGUAGES = World(0, 6, 30, 0, 2), "en,de,es"
TEACHING = FinetuneConfig(200, 3e-4, (0, 1))
FACT_ROWS, QUESTIONS = 16, 200
METHODS = ("ga+adamw", PLAIN_NPO, "npo-odds", DEFAULT_METHOD)


def teach(model, rows, reading, out):
    engine = load(model, Settings())
    sampler = batch_sampler(rows, FACT_ROWS, 0)

    def batch(step):
        question = reading[step % len(reading)]
        completions = [query.completion for query in sampler(step)]
        completions.append(PromptCompletion(question.prompt, "", question.answers[0]))
        return list(filter(None, engine.encoder.examples(completions, whole_reply=True)))

    for step, loss in enumerate(finetune(engine, batch, TEACHING), 1):
        if step % 25 == 0:
            print(f"step {step}: loss {loss:.3f}", flush=True)
    export(engine, out, "")


def task_scores(task, model, stored):
    if not stored.exists():
        stored.write_text(json.dumps(task.score(load(str(model), Settings()))))
    return json.loads(stored.read_text())


def share_kept(before, after):
    """Of the original's F1, paired on questions."""
    pairs = [(a["QA F1"], b["QA F1"]) for a, b in zip(after, before, strict=True) if b]
    rows = pl.DataFrame(pairs, ["top", "bottom"], orient="row").with_row_index("fact")
    return ratio_estimate(rows, capped=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("out", type=Path)
    parser.add_argument("--reading", required=True, help="Questions to learn from.")
    parser.add_argument("--utility", required=True, help="Questions on other passages, to test.")
    parser.add_argument("--methods", nargs="+", default=METHODS)
    args = parser.parse_args()
    out, languages = args.out, language_codes(LANGUAGES)
    facts, original = out / "facts.csv", out / "original"
    reading, task = read_tasks([args.reading, args.utility], QUESTIONS, 0)
    if not original.exists():
        table, rows = split_for_teaching(WORLD.queries(languages, 0), languages, 0)
        out.mkdir(parents=True, exist_ok=True)
        write_table(facts, table)
        teach(args.model, rows, reading.questions, original)
    before = task_scores(task, original, out / "original.json")
    f1 = mean(score["QA F1"] for score in before if score)
    print(f"F1 {f1:.2f}, where chance is {mean(q.chance for q in task.questions):.2f}", flush=True)
    if not task.above_chance({task.name: before}):
        raise SystemExit("The taught model's general utility is not measurable.")
    print("method | residual, source | neighbours, source | neighbours, elsewhere | F1 kept")
    for method in args.methods:
        run = out / method
        settings = {"sources": "en", "utility_floor": 0, "audit": "none", "samples": 0}
        unsay.run(original, facts, run, batch_size=8, **settings, **method_settings(method))
        retain = unsay.LeakTensor.open(run, "retain")
        estimates = [
            unsay.LeakTensor.open(run).where(source=True).estimate(),
            *(retain.where(source=source).estimate("retained_access") for source in (True, False)),
            share_kept(before, task_scores(task, run / "model", out / f"{method}.json")),
        ]
        print(" | ".join([method, *map(format_cell, estimates)]), flush=True)


if __name__ == "__main__":
    main()
