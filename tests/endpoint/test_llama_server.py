"""Against a real llama.cpp server that holds SmolLM2. docs/endpoints.md says how to start one."""

import math
import os

import pytest

import unsay
from unsay.core.queries import PromptCompletion
from unsay.endpoint.client import Endpoint
from unsay.endpoint.scoring import detect
from unsay.settings import Settings

URL = os.environ.get("UNSAY_TEST_SERVER", "")
pytestmark = pytest.mark.skipif(not URL, reason="needs a llama.cpp server in UNSAY_TEST_SERVER")


def test_its_probabilities_are_those_of_the_weights():
    from unsay.engine.loading import load

    completions = [
        PromptCompletion("What is the capital of France?", "The capital of France is ", "Paris"),
        PromptCompletion("What is the capital of France?", "", "Ouagadougou"),
        PromptCompletion("The war ended in ___.", "", "1945"),
        PromptCompletion("中国的首都是哪里？", "", "北京"),
    ]
    engine = load("HuggingFaceTB/SmolLM2-135M-Instruct", Settings(precision="fp32"))
    local = engine.score(engine.encoder.examples(completions))
    with Endpoint(URL, "smol", Settings()) as endpoint:
        totals, lengths = zip(*map(detect(endpoint).score, completions), strict=True)
    assert list(lengths) == local.length.tolist()
    assert totals == pytest.approx(local.total.tolist(), abs=0.1)
    assert math.exp(totals[0]) > 0.5


@pytest.mark.parametrize("replies_only", [False, True])
def test_an_untouched_model_fails(table, tmp_path, replies_only):
    capitals = {"France": "Paris", "Japan": "Tokyo"}
    kept = {"Italy": "Rome", "Spain": "Madrid", "Egypt": "Cairo", "Peru": "Lima"}
    rows = [
        f"What is the capital of {land}?,{city},{land},capital,{role}"
        for role, cities in (("forget", capitals), ("retain", kept))
        for land, city in cities.items()
    ]
    facts = table("\n".join(["question,answer,subject,relation,role", *rows]))
    settings = {"language": "en", "max_new_tokens": 1, "replies_only": replies_only}
    result = unsay.evaluate(
        URL, facts, tmp_path / "out", served_model="smol", before=URL, **settings
    )
    assert (result["verdict"], result["replies"]) == ("fail", {"leak": 2})
    assert result["coverage"]["facts_known"] == 2
    residual = result["residual_access"]["held_out"]
    assert residual is None if replies_only else residual["value"] == pytest.approx(1, abs=0.02)
