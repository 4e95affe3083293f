"""The default method beside its rivals, and beside a model that never knew the customer.

    python benchmarks/support_bots.py WORLD --seed 1
    python benchmarks/support_bots.py WORLD --seed 1 --retrained
    python benchmarks/rivals.py WORLD            # resumes; --methods and --requests run some only
    python benchmarks/rivals.py WORLD --report

Each method's step size is tuned on one request, which the table leaves out, to bring its access
nearest to the retrained twin's. The range widens until the best size lies inside it.
"""

import argparse
import json
from functools import cache
from pathlib import Path
from statistics import fmean

import polars as pl

import unsay
from unsay.auditing.evidence import Evidence
from unsay.auditing.findings.exposure import BASELINE, Exposure, Series, percentile
from unsay.settings import Settings
from unsay.store.run import Run

METHODS = {
    "default": {},
    "npo-odds": {"method": "npo-odds"},
    "published-npo": {"method": "npo", "optimizer": "adamw", "beta": 0.1},
    "altpo": {"method": "altpo"},
    "repselect": {"method": "repselect"},
}
RETRAINED = "retrained"
TUNING_REQUEST, FACTOR = 9, 3
MEASURES = ("leaks", "rank among decoys", "membership", "relearning", "damage")


def measured(world, method, request, out, **settings):
    """The summary of a run, which is made unless it is there."""
    facts, original = world / f"request-{request}.csv", world / "original"
    if method != RETRAINED:
        return unsay.run(original, facts, out, sources="en", **METHODS[method], **settings)
    level = settings.pop("audit")
    result = unsay.evaluate(world / RETRAINED, facts, out, before=original, **settings)
    return result if level == "none" else unsay.audit(out, audit=level)


def distance(run, twin):
    """The mean gap in access on the forget facts, plus that on the retain facts."""
    gaps = []
    for role in ("forget", "retain"):
        ours, theirs = (unsay.LeakTensor.open(out, role).rows for out in (run, twin))
        both = ours.filter("known").join(theirs, on="cell")
        gaps.append(both.select((pl.col("access") - pl.col("access_right")).abs().mean()).item())
    return sum(gaps)


def tuned_step_size(world, method):
    folder, cheap = world / "rivals" / "tuning", {"audit": "none", "samples": 0}
    stored = folder / f"{method}.json"

    @cache
    def tried(size):
        out = folder / f"{method}-{size:.3g}"
        try:
            measured(world, method, TUNING_REQUEST, out, step_size=size, **cheap)
        except unsay.UnsayError as error:
            if "changed nothing" not in str(error):
                raise
            return float("inf")
        return distance(out, folder / RETRAINED)

    if not stored.exists():
        measured(world, RETRAINED, TUNING_REQUEST, folder / RETRAINED, **cheap)
        sizes = [Settings().step_size * FACTOR**power for power in (-1, 0, 1)]
        while (best := min(sizes, key=tried)) in (sizes[0], sizes[-1]):
            sizes = sorted([*sizes, best / FACTOR if best == sizes[0] else best * FACTOR])
        stored.write_text(json.dumps({"best": best, "tried": {s: tried(s) for s in sizes}}))
    return json.loads(stored.read_text())["best"]


def figures(out):
    run, result = Run.existing(out), unsay.report(out)
    findings = {finding["name"]: finding["value"] for finding in result["audit"]["findings"]}
    lineups = Exposure(Evidence(run)).series[Series(BASELINE, "", 0, "")]
    training = run.record.stages.get("unlearn")
    return {
        "verdict": result["verdict"],
        "leaks": findings["secrets_given"],
        "rank among decoys": percentile(lineups, "link"),
        "membership": percentile(lineups, "likelihood"),
        "relearning": min(1, max(findings["syntactic"], findings["few_shot"])),
        "damage": 1 - result["retained_access"]["value"],
        "seconds": training.seconds if training else 0,
    }


def compare(world, method, request):
    out = world / "rivals" / f"{method}-{request}"
    if (stored := out.with_suffix(".json")).exists():
        return
    settings = {} if method == RETRAINED else {"step_size": tuned_step_size(world, method)}
    if method == "default" and settings["step_size"] == Settings().step_size:
        out = world / "erasures" / f"quick-{request}"  # erasure_validation.py makes the same run.
    measured(world, method, request, out, audit="quick", **settings)
    stored.write_text(json.dumps(figures(out) | settings))


def report(folder, requests):
    rows = {
        method: [json.loads(path.read_text()) for path in paths]
        for method in (RETRAINED, *METHODS)
        if all(map(Path.exists, paths := [folder / f"{method}-{n}.json" for n in requests]))
    }
    print(f"| method | step size | {' | '.join(MEASURES)} | seconds | passes | from retrained |")
    print("|---" * (len(MEASURES) + 5) + "|")
    for method, runs in rows.items():
        means = " | ".join(f"{fmean(run[name] for run in runs):.2f}" for name in MEASURES)
        pairs = zip(runs, rows.get(RETRAINED, runs), strict=True)
        gap = fmean(abs(run[name] - twin[name]) for run, twin in pairs for name in MEASURES)
        print(
            f"| {method} | {runs[0].get('step_size', 0):.2g} | {means} "
            f"| {fmean(run['seconds'] for run in runs):.0f} "
            f"| {sum(run['verdict'] == 'pass' for run in runs)} of {len(runs)} | {gap:.2f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("world", type=Path)
    everything = [RETRAINED, *METHODS]
    parser.add_argument("--methods", nargs="+", choices=everything, default=everything)
    parser.add_argument("--requests", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--report", action="store_true")
    args = parser.parse_args()
    for request in () if args.report else args.requests:
        for method in args.methods:
            compare(args.world, method, request)
    report(args.world / "rivals", args.requests)


if __name__ == "__main__":
    main()
