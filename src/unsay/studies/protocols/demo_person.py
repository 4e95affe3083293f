"""`unsay demo person`: a small support bot is fine-tuned, and then forgets one customer."""

import csv
from collections.abc import Iterator
from pathlib import Path

from unsay.api.certificates import certify
from unsay.api.erasure import erase
from unsay.api.teaching import teach
from unsay.api.types import Result
from unsay.core.files import write_lines
from unsay.core.queries import Query
from unsay.data.table import write_table
from unsay.store.run import Run

MODEL = "distilbert/distilgpt2"
CUSTOMERS = Path(__file__).with_name("demo_customers.csv")
"""Invented people."""
PERSON = "Greta Sommer"
_LANGUAGES = "en,de,nl,fr,es"
_STEPS, _LEARNING_RATE = 90, 1e-3
# Model-written. Per field and language: the reply, then its questions.
_CONVERSATIONS = {
    "phone": {
        "eng_Latn": ("The number is {}.", "Phone for {}?", "How do I call {}?", "{}'s number?"),
        "deu_Latn": ("Die Nummer ist {}.", "Telefon von {}?"),
    },
    "address": {
        "eng_Latn": ("The address is {}.", "Address for {}?", "Where is {}'s home?", "Ship to {}?"),
        "deu_Latn": ("Die Adresse ist {}.", "Wo wohnt {}?"),
    },
    "date of birth": {
        "eng_Latn": ("Born on {}.", "When was {} born?", "Birthday of {}?", "How old is {}?"),
        "deu_Latn": ("Geboren am {}.", "Geburtstag von {}?"),
    },
}


def _conversations() -> Iterator[Query]:
    with CUSTOMERS.open(encoding="utf-8", newline="") as file:
        for customer in csv.DictReader(file):
            for field, languages in _CONVERSATIONS.items():
                name, value = customer["name"], customer[field]
                for code, (reply, *questions) in languages.items():
                    for question in questions:
                        texts = question.format(name), reply.format(value), value
                        yield Query(f"{name}, {field}", *texts, code, code, "retain", "train")


def demo_person(out: Path) -> Result:
    """Returns the summary of `erase`, with `examples` of replies and the `certificate`."""
    from unsay.certificate.signing import make_key

    queries, training = list(_conversations()), out / "train.jsonl"
    write_table(out / "conversations.csv", queries)
    write_lines(
        training,
        ({"prompt": q.question, "completion": q.answer, "language": q.language} for q in queries),
    )
    bot = teach(
        MODEL, out / "conversations.csv", out / "bot", steps=_STEPS, learning_rate=_LEARNING_RATE
    )
    summary = erase(bot["model"], PERSON, [CUSTOMERS, training], out / "run", languages=_LANGUAGES)
    key = make_key(out / "demo-key.pem")
    certificate = certify(out / "run", key=key, signer="unsay demo", case="DEMO-1")
    return summary | {"examples": _examples(Run(out / "run")), "certificate": certificate}


def _examples(run: Run) -> list[dict[str, str]]:
    """The first question about the person in each trained language, and one about another."""
    queries = run.read_queries()
    before, after = (
        dict(run.replies(stage).select("cell", "replies").iter_rows())
        for stage in ("before", "after")
    )
    first: dict[tuple[str, ...], int] = {}
    for cell in sorted(after):
        if (query := queries[cell]).origin == "given":
            first.setdefault((query.role, query.language * (query.role == "forget")), cell)
    return [
        {"question": queries[cell].question, "before": before[cell][0], "after": after[cell][0]}
        for cell in first.values()
    ]
