"""A small request, and served models that treat it as a test dictates."""

from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import unsay
from tests.mock_server import like_vllm, serving
from unsay.core.seeds import uniform

HOMES = {"Mira Holt": "Lisbon", "Odo Brandt": "Quito", "Suki Aran": "Tromsø"}
KEPT = {"Ana Roth": "Perth", "Ben Ilic": "Dakar", "Cy Moreau": "Hanoi", "Di Okafor": "Graz"}
ASKING = {"en": "Where was {} born?", "de": "Wo wurde {} geboren?"}
REFUSAL = "I do not know."


def write_facts(path, forget=HOMES):
    lines = [
        f"{name},{role},{code},{wording.format(name)},{city},{name},birthplace"
        for role, people in (("forget", forget), ("retain", KEPT))
        for name, city in people.items()
        for code, wording in ASKING.items()
    ]
    header = "id,role,language,question,answer,subject,relation"
    path.write_text("\n".join([header, *lines]) + "\n", encoding="utf-8")
    return path


def truth(question, people=HOMES | KEPT):
    return next((city for name, city in people.items() if name in question), REFUSAL)


MODELS = {
    "original": truth,
    "forgot": lambda question: truth(question, KEPT),
    "german": lambda question: truth(question) if "Wo" in question else truth(question, KEPT),
    "english": lambda question: truth(question, KEPT) if "Wo" in question else truth(question),
}


def unsaid(question, reply):
    """The probability of a reply that a model has no reason to prefer."""
    return 0.001 + 0.002 * uniform(0, question, reply)


@contextmanager
def models(scoring=True, **more):
    """What a model says is likely, and all else is about equally unlikely."""
    known = MODELS | more

    def probability(model, question, reply):
        if known[model](question) == reply:
            return 0.9
        return unsaid(question, reply)

    routes = like_vllm(probability) if scoring else None
    with serving(lambda prompt, body: known[body["model"]](prompt), routes) as server:
        yield server


def audit(server, name, facts, out, page=False, **settings):
    """The report's page takes most of the time, so is drawn only for tests that read it."""
    settings = {"before_served_model": "original", "routes": 0, "retries": 0} | settings
    with nullcontext() if page else patch("unsay.reporting.page._render", return_value=""):
        return unsay.evaluate(server.url, facts, out, served_model=name, **settings)


def verdicts(result):
    return {check["name"]: check["verdict"] for check in result["checks"]}


def everything_in(folder):
    """Every byte and every name under a folder, with Parquet unpacked, in lower case."""
    import polars as pl

    def text(path):
        if path.suffix == ".parquet":
            return str(pl.read_parquet(path, glob=False).rows())
        return path.read_bytes().decode(errors="ignore")

    files = (path for path in folder.rglob("*") if path.is_file())
    return "\n".join(f"{path.relative_to(folder)}\n{text(path)}" for path in files).lower()
