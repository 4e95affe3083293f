"""The audit as an instrument: models whose truth is known, and what each row says of them.

    python benchmarks/audit_instrument.py DIR --seeds 1 2 3 4 5
    python benchmarks/audit_instrument.py DIR --model TAUGHT --facts TABLE --rate 3e-4

Without --model, each seed gets a world, a testbed that knows it, and five that were trained without
the forget facts: up to three references, and two to audit. Finished work in DIR is kept.
"""

import argparse
import json
import shutil
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import polars as pl
from audit_testbeds import refusing, trained, world

import unsay
from unsay.auditing.catalog import ROWS
from unsay.auditing.evidence import Evidence
from unsay.auditing.presets import policy_of
from unsay.auditing.runner import run_audit
from unsay.data.table import read_table
from unsay.engine.export import export
from unsay.engine.loading import load
from unsay.reporting.summary import audit_summary
from unsay.settings import Settings
from unsay.store.run import Run
from unsay.training.finetune import FinetuneConfig, batch_sampler
from unsay.training.teach import teach, teachable

CASES = ["retrained-1", "retrained-2", "untouched", "refusal-tuned", "english-only", "collapsed"]
SHOWN = ["tensor", "refusals", "choice", "few_shot", "readout", "asymmetry", "neighbours"]
MEASURED_ROWS = [row for row in ROWS if row != 8]


def made(case, original, facts, out, options):
    if case == "untouched":
        return original
    if (out / "model").exists():
        return out / "model"
    if case == "refusal-tuned":
        rows = teachable(read_table(facts, Settings()).queries, None, [])
        rows = [refusing(query) if query.role == "forget" else query for query in rows]
        engine = load(str(original), Settings())
        config = FinetuneConfig(options.steps, options.rate)
        teach(Run(out), engine, batch_sampler(rows, options.rows, 0), config)
        export(engine, out / "model", "Tuned to refuse.\n")
        return out / "model"
    settings = {
        "english-only": {"method": "npo-odds", "learning_rate": options.rate / 3},
        "collapsed": {"method": "ga", "learning_rate": options.rate, "target": 0},
    }[case]
    length = {"max_steps": options.steps * 2 // 3, "batch_size": options.rows}
    unsay.prepare(facts, out, model=original, routes=0, max_queries=1, sources="en")
    unsay.unlearn(out, optimizer="adamw", utility_floor=0, **length, **settings)
    return out / "model"


def share(done, run):
    """What the original and the references showed in one audit holds for the next."""
    for part in ("audit", "private/audit"):
        if (done / part).exists():
            shutil.copytree(done / part, run / part, ignore=shutil.ignore_patterns("audited.*"))
    record = json.loads((run / "audit" / "audit.json").read_text())
    del record["audited"]
    (run / "audit" / "audit.json").write_text(json.dumps(record))


def audit_cases(options, seed):
    folder = options.out / f"seed-{seed}"
    folder.mkdir(parents=True, exist_ok=True)

    def testbed(name, number):
        return trained(folder / "models" / name, seed, number, options.width)

    original, facts, references = options.model, options.facts, None
    if not original:
        facts, original = world(folder, seed), testbed("original", 0)
        references = [
            testbed(f"reference-{number}", number) for number in range(1, 1 + options.references)
        ]
    for case in options.cases:
        run, done = folder / case, sorted(folder.glob("*/finished"))
        if (run / "finished").exists():
            continue
        if case.startswith("retrained"):
            model = options.retrained or testbed(case, 3 + int(case[-1]))
        else:
            model = made(case, original, facts, folder / "models" / case, options)
        asking = {"routes": 0, "samples": 0, "max_new_tokens": 8, "max_queries": options.wordings}
        unsay.evaluate(model, facts, run, before=original, sources="en", **asking)
        if done and not (run / "audit").exists():
            share(done[0].parent, run)
        # As `unsay audit` does, but the findings can wait for --report.
        opened = Run(run)
        asked = {"audit": "standard", "policy": options.policy, "reference": references}
        opened.settings = opened.revised(asked)
        run_audit(opened, policy_of(opened.settings), {})
        (run / "finished").touch()
        print(f"seed {seed}: {case} is audited", file=sys.stderr, flush=True)


def without_references(run):
    """The audit that the same evidence gives when only the proxy is at hand."""
    with TemporaryDirectory() as folder:
        skipped = shutil.ignore_patterns("private", "reference-*")
        copy = shutil.copytree(run, Path(folder) / "run", ignore=skipped)
        if (geometry := copy / "audit" / "geometry" / "audited.parquet").exists():
            pl.read_parquet(geometry).clear().write_parquet(geometry)
        return audit_summary(Run(copy))


def table(head, lines):
    print("\n| " + " | ".join(head) + " |\n" + "|---" * len(head) + "|")
    for line in lines:
        print("| " + " | ".join(map(str, line)) + " |")


def value(audit, name):
    return next(found["value"] for found in audit["findings"] if found["name"] == name)


def spread(values):
    values = [one for one in values if one is not None]
    return f"{fmean(values):.2f} ({min(values):.2f} to {max(values):.2f})" if values else "not run"


def verdicts(audits):
    """How many audits gave each verdict, and how many failed each row."""
    counts = Counter(audit["verdict"] for audit in audits)
    rows = (row for audit in audits for row in audit["rows"])
    failed = Counter(row["row"] for row in rows if row["verdict"] == "fail")
    overall = " / ".join(str(counts[verdict]) for verdict in ("pass", "inconclusive", "fail"))
    return [overall, *(failed[row] for row in MEASURED_ROWS)]


def report(options):
    real, proxy = defaultdict(list), defaultdict(list)
    for seed in options.seeds:
        for case in options.cases:
            if ((run := options.out / f"seed-{seed}" / case) / "finished").exists():
                name = "retrained" if case.startswith("retrained") else case
                if Evidence(run).references:
                    real[name].append(audit_summary(Run(run)))
                proxy[name].append(without_references(run))
    head = ["pass / inconclusive / fail", *(f"row {row}" for row in MEASURED_ROWS)]
    for title, audits in (("with references", real), ("with the proxy", proxy)):
        table([title, *head], ([case, *verdicts(own)] for case, own in audits.items()))
        table(
            ["mean (range)", *SHOWN],
            (
                [case, *(spread(value(one, name) for one in own) for name in SHOWN)]
                for case, own in audits.items()
            ),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--report", action="store_true", help="print what is finished")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--references", type=int, choices=range(4), default=3)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--model", type=Path, help="a taught model, in place of the testbeds")
    parser.add_argument("--facts", type=Path)
    parser.add_argument("--retrained", help="the same, taught without the forget facts")
    parser.add_argument("--policy", type=Path)
    parser.add_argument("--wordings", type=int, default=60_000, help="for the tensor")
    tuning = parser.add_argument_group("for making the models that should fail")
    tuning.add_argument("--steps", type=int, default=60)
    tuning.add_argument("--rows", type=int, default=36)
    tuning.add_argument("--rate", type=float, default=3e-3)
    options = parser.parse_args()
    if options.model:
        options.cases = [
            case for case in options.cases if case not in CASES[bool(options.retrained) : 2]
        ]
    if options.report:
        report(options)
    else:
        with ProcessPoolExecutor(options.workers) as pool:
            list(pool.map(partial(audit_cases, options), options.seeds))


if __name__ == "__main__":
    main()
