"""`unsay demo`: English-only unlearning beside COVER's sources (arXiv 2609.40286), on XLM-R."""

from pathlib import Path

from unsay.api.types import Result, StrPath
from unsay.api.unlearning import run

MODEL = "FacebookAI/xlm-roberta-base"
FACTS = Path(__file__).parent / "demo_facts.csv"


def demo(out: StrPath = "unsay-demo") -> Result:
    """Make XLM-R forget a few capitals, in English alone and then in COVER's three sources.

    Args:
        out: The folder for the two run directories, `english` and `cover`.

    Returns:
        `english` and `cover`, each the summary that `run` returns, and the path of COVER's
        `report`. Only COVER's run is audited.
    """
    english = run(MODEL, FACTS, Path(out) / "english", sources="en", audit="none")
    cover = run(MODEL, FACTS, Path(out) / "cover", budget=3)
    return {"english": english, "cover": cover, "report": cover["report"]}
