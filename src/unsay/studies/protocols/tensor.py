"""`unsay bench tensor`: teach in a few languages, unlearn in English, and fill the leak tensor.

After Linguistic Loopholes in LLM Unlearning (Skow et al., arXiv 2609.40286).
"""

import time
from typing import Any

from unsay.api import unlearning
from unsay.api.types import Result
from unsay.studies.datasets import TESTBED_WORLDS, TensorWorld, teach_in
from unsay.studies.runner import Study

_SETTINGS: dict[str, Any] = {"max_queries": 60_000, "routes": 2, "batch_size": 36, "max_steps": 60}
SIZES = {
    ("testbed", "small"): (TESTBED_WORLDS["small"], _SETTINGS),
    ("testbed", "paper"): (TESTBED_WORLDS["paper"], _SETTINGS | {"max_queries": 300_000}),
    # Scripts that cost an English tokenizer several tokens a letter would take hours on a CPU.
    ("pretrained", "small"): (
        TensorWorld(8, 3, "en,de,es,fr,id,af,sw,zh", "nl,pt,it,tr"),
        {"max_queries": 400, "routes": 1, "batch_size": 12, "max_steps": 16},
    ),
    ("pretrained", "paper"): (TensorWorld(100, 20), _SETTINGS),
}


def run(study: Study) -> Result:
    (model,), out, seed, started = study.models, study.out, study.seed, time.monotonic()
    world, settings = study.size_for(SIZES, model)
    teaching = teach_in(out, model, lambda: world.queries(seed), languages=world.taught, seed=seed)
    settings = settings | {"sources": "en", "seed": seed, "audit": "none"}
    summary = unlearning.run(teaching["model"], out / "facts.csv", out / "run", **settings)
    return summary | {"teaching": teaching, "seconds": round(time.monotonic() - started)}
