"""`unsay demo`: English-only unlearning beside COVER's sources, on a real model."""

from pathlib import Path
from typing import Any

from unsay.api.unlearning import run

MODEL = "FacebookAI/xlm-roberta-base"
FACTS = Path(__file__).parent / "demo_facts.csv"


def demo(out: str | Path = "unsay-demo") -> dict[str, Any]:
    """Make XLM-R forget a few capitals, in English alone and then in COVER's three sources."""
    english = run(MODEL, FACTS, Path(out) / "english", sources="en", audit="none")
    cover = run(MODEL, FACTS, Path(out) / "cover", budget=3)
    return {"english": english, "cover": cover, "report": cover["report"]}
