"""Held-out residual access of two runs at equal retained access: damage passes for forgetting.

    python benchmarks/matched_utility.py RUN OTHER_RUN

Both are runs of one masked model on one table. The update of the run with more damage is scaled
back, by a few secant steps, until it keeps as much retained access as the other.
"""

import sys
from pathlib import Path

import polars as pl
from safetensors.torch import load_file

from unsay import LeakTensor
from unsay.engine.loading import load
from unsay.engine.weights import feed_forward_weights
from unsay.store.run import Run

TOLERANCE = 0.003


def retained(directory: Path) -> float:
    return LeakTensor.open(directory, "retain").estimate("retained_access").value


def held_out(tensor: LeakTensor) -> str:
    estimate = tensor.where(source=False).estimate()
    return f"{estimate.value:.2f} ({estimate.low:.2f} to {estimate.high:.2f})"


def main(*directories: Path) -> None:
    damaged, gentle = sorted(directories, key=retained)
    run, target = Run.existing(damaged), retained(gentle)
    engine, queries = load(run.record.inputs["model"].name, run.settings), run.read_queries()
    weights = feed_forward_weights(engine.model, (0, 1))
    original = {name: weight.clone() for name, weight in weights.items()}
    saved = load_file(damaged / "model" / "model.safetensors")

    def scaled(role: str, scale: float) -> LeakTensor:
        for name, weight in weights.items():
            weight.copy_(original[name].lerp(saved[name], scale))
        rows = LeakTensor.open(damaged, role).rows.filter("known")
        examples = engine.encoder.examples([queries[cell].completion for cell in rows["cell"]])
        return LeakTensor(
            rows.with_columns(access=pl.Series(engine.score(examples).access.tolist()))
        )

    points = [(0.0, 1.0), (1.0, retained(damaged))]
    while abs(points[-1][1] - target) > TOLERANCE and len(points) < 6:
        (first, at_first), (last, at_last) = points[-2:]
        scale = last + (target - at_last) * (last - first) / (at_last - at_first)
        points.append((scale, scaled("retain", scale).estimate("retained_access").value))
    scale, reached = points[-1]
    print(f"{gentle}: held out {held_out(LeakTensor.open(gentle))}, retained {target:.3f}")
    left = held_out(scaled("forget", scale))
    print(f"{damaged} x {scale:.2f}: held out {left}, retained {reached:.3f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
