from pathlib import Path

import pytest

import unsay

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.real_model


def test_a_chat_model_stops_giving_capitals_and_keeps_their_neighbours(tmp_path):
    result = unsay.run(
        "HuggingFaceTB/SmolLM2-135M-Instruct", ROOT / "examples" / "capitals.csv", tmp_path
    )
    assert result["coverage"]["facts_known"] == 10
    assert result["ways_back"]["other_paraphrase"]["residual_access"]["value"] <= 0.2
    assert result["retained_still_answered"]["value"] >= 0.8


def test_the_demo_shows_the_loophole(tmp_path):
    result = unsay.demo(tmp_path)
    english, cover = (result[name]["residual_access"] for name in ("english", "cover"))
    assert english["source"]["value"] < english["held_out"]["value"] > cover["held_out"]["value"]
