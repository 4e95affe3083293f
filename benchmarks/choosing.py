"""Choosing 8 of 200 languages against one training step, and how calibration grows.

    python benchmarks/choosing.py MODEL [MODEL_FOR_THE_STEP]

With calibration cached, choosing costs the same for any model, so a small one can calibrate.
The 200 languages are the built-in ones and, past those, copies of them under other codes.
"""

import os
import sys
import tempfile
import time
from dataclasses import replace

from unsay.data.synthetic import catalog
from unsay.data.synthetic.questions import benign_queries, world_queries
from unsay.engine.loading import fingerprint, load
from unsay.selection.calibration import calibrate, parallel_rows
from unsay.selection.select import SourceSelector
from unsay.settings import Settings
from unsay.training.sweep import restoring_weights

LANGUAGES = 200


def seconds(work) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def main(model: str, stepped: str | None = None) -> None:
    settings = Settings(budget=8)
    engine, codes = load(model, settings), list(catalog.codes())
    benign = list(benign_queries(codes))
    for number, code in enumerate(codes[: LANGUAGES - len(codes)]):
        copy = f"q{number:02}{code[3:]}"
        benign += [
            replace(query, language=copy, answer_language=copy) for query in benign_queries([code])
        ]
        codes.append(copy)
    rows = parallel_rows(benign)
    tenth = dict(list(rows.items())[::10])
    calibrate(engine, tenth, settings)  # Warm up.
    few, many = (
        seconds(lambda part=part: calibrate(engine, part, settings)) for part in (tenth, rows)
    )
    print(f"calibrating {len(rows)} languages takes {many / few:.1f}x the time of {len(tenth)}")

    name = fingerprint(model)

    def choose() -> None:
        SourceSelector(lambda: engine, name, codes, codes, settings, benign).choose()

    choose()
    choosing = seconds(choose)
    queries = [replace(query, split="train") for query in world_queries(6, ["eng_Latn"])]
    trained = load(stepped, settings) if stepped else engine
    with restoring_weights(trained, queries, settings) as begin:
        step = seconds(begin(["eng_Latn"]).advance)
    print(f"choosing 8 of {len(codes)} takes {choosing:.3f} s, {choosing / step:.2f} of a step")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        main(*sys.argv[1:])
