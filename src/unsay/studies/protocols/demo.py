"""`unsay demo`: English-only unlearning beside COVER's sources (arXiv 2609.40286), on XLM-R."""

from pathlib import Path

from unsay.api.types import Result, StrPath
from unsay.api.unlearning import run
from unsay.core.errors import unknown
from unsay.studies.protocols.demo_person import demo_person

MODEL = "FacebookAI/xlm-roberta-base"
FACTS = Path(__file__).parent / "demo_facts.csv"


def demo(out: StrPath = "unsay-demo", *, job: str = "languages") -> Result:
    """Show one of two jobs from start to end, on a small model.

    Args:
        out: The folder for the run directories.
        job: `languages` makes XLM-R forget a few capitals, in English alone and then in COVER's
            three sources. `person` fine-tunes a support bot and erases one of its customers.

    Returns:
        For `languages`: `english` and `cover`, each the summary that `run` returns, and the path of
        COVER's `report`; only that run is audited. For `person`: the summary that `erase` returns,
        with `examples` of replies, and what `certify` returns as `certificate`.
    """
    if job not in ("languages", "person"):
        raise unknown("demo", job, ("languages", "person"))
    if job == "person":
        return demo_person(Path(out) / "person")
    english = run(MODEL, FACTS, Path(out) / "english", sources="en", audit="none")
    cover = run(MODEL, FACTS, Path(out) / "cover", budget=3)
    return {"english": english, "cover": cover, "report": cover["report"]}
