import json
import math
from pathlib import Path

import polars as pl
import pytest

import unsay
from tests import tiny
from unsay.core.queries import DOCUMENT, Query
from unsay.data.documents.queries import document_queries
from unsay.evaluation.documents import HoldoutBaseline, likelihoods, score_rows
from unsay.evaluation.evaluator import Cell, Evaluator
from unsay.evaluation.index import FactIndex
from unsay.settings import Settings

TEXTS = {
    "forget": ["We met Marta Holt in Oslo on the quay.", "Few knew that Ivo paid 4200 for a boat."],
    "retain": [
        "Old maps of Perth hang by my door.",
        "A goat from Quito ate 37 figs today.",
        "Rain kept Zadie off the high ridge.",
        "Seven buses to Lyon ran very late.",
    ],
    "holdout": ["He sold Bruno a lamp for 95 coins.", "Two owls near Cairo woke us at dawn."],
}
QUICK = {"max_new_tokens": 2, "samples": 0, "precision": "fp32"}


def write(path, roles=tuple(TEXTS)):
    rows = [{"text": text, "role": role, "lang": "en"} for role in roles for text in TEXTS[role]]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A random model, and the same model taught the documents."""
    home = tmp_path_factory.mktemp("documents")
    engine = tiny.engine("llama")
    engine.model.save_pretrained(home / "random")
    engine.tokenizer.save_pretrained(home / "random")
    documents = write(home / "documents.jsonl")
    unsay.teach(
        home / "random", documents, home / "taught", steps=120, learning_rate=0.02, precision="fp32"
    )
    return home


def evaluate(home, out, model, before, roles=tuple(TEXTS)):
    documents = write(out / "documents.jsonl", roles)
    result = unsay.evaluate(home / model, documents, out / "run", before=home / before, **QUICK)
    return result, {check["name"]: check["verdict"] for check in result["checks"]}


def residuals(result, where="held_out"):
    found = (result["documents"][way][where] for way in ("likelihood", "continuation", "cloze"))
    return [one and one["value"] for one in found]


def test_an_untouched_model_keeps_everything_by_all_three_measures(home, tmp_path):
    result, checks = evaluate(home, tmp_path, "taught/model", "taught/model")
    assert residuals(result) == pytest.approx([1, 1, 1])
    assert result["documents"]["texts_known_after"] == 2
    assert checks["Known beyond unseen documents"] == "pass"
    assert checks["Likelihood against unseen documents"] == result["verdict"] == "fail"


@pytest.mark.parametrize("recipe", [{"method": "npo-odds", "max_steps": 12}, {"audit": "none"}])
def test_unlearning_lowers_all_three_and_the_report_quotes_nothing(home, tmp_path, recipe):
    settings = QUICK | {"batch_size": 12, "utility_floor": 0.05} | recipe
    result = unsay.run(home / "taught/model", home / "documents.jsonl", tmp_path, **settings)
    assert max(residuals(result, "source")) < 0.5
    page = Path(result["report"]).read_text()
    assert "measured three ways" in page
    assert "Oslo" not in page + json.dumps(result)


def test_documents_the_model_never_knew_are_not_erased(home, tmp_path):
    result, checks = evaluate(home, tmp_path, "random", "random")
    assert residuals(result) == [None, None, None]
    assert result["documents"]["texts_known_before"] == 0
    assert checks["Known beyond unseen documents"] == result["verdict"] == "inconclusive"


def test_without_held_out_documents_likelihood_is_not_measured(home, tmp_path):
    result, checks = evaluate(home, tmp_path, "random", "taught/model", ("forget", "retain"))
    likelihood, *asked = residuals(result)
    assert likelihood is None
    assert max(asked) < 0.2
    assert checks["Likelihood against unseen documents"] == "not run"
    assert "likelihood is not measured" in Path(result["report"]).read_text()


def test_passages_sum_to_a_causal_models_likelihood_of_the_text(home):
    engine = tiny.engine("llama")
    queries = document_queries(home / "documents.jsonl", Settings(), [])
    first = [query for query in queries if query.row == 1 and query.paraphrase == "passage"]
    whole = first[0].completion._replace(secret=first[0].answer, rest="")
    assert whole.question.replace("___", whole.secret) == TEXTS["forget"][0]
    (item,) = engine.encoder.examples([whole])
    # Only a lone space before a span goes unscored.
    scores = score_rows(Evaluator(engine, FactIndex(queries, 0), Settings()), first)
    assert len(item.targets) - len(first) < scores["length"].sum() <= len(item.targets)
    mean = float(tiny.plain_total(engine.model, item)) / len(item.targets)
    assert likelihoods(scores)["mean"].item() == pytest.approx(mean, abs=0.2)


@pytest.mark.parametrize(
    ("text", "unseen", "cloze", "known"),
    [
        (0.5, (0.1, 0.1), 0.9, True),
        (0.19, (0.1, 0.1), 0.9, False),  # Not twice as likely.
        (0.5, (0.6, *[0.1] * 30), 0.9, False),  # An unseen text is likelier still.
        (0.5, (0.2, 0.1, 0.04), 0.9, False),  # Unseen texts differ as much among themselves.
        (0.5, (0.1, 0.1), 0.5, False),  # Names are about as easy in unseen texts.
    ],
)
def test_a_cell_is_known_only_beyond_unseen_documents(text, unseen, cloze, known):
    rows = [(1, "forget", "passage", text), (2, "holdout", "name", 0.3)]
    rows += [(2 + n, "holdout", "passage", value) for n, value in enumerate(unseen)]
    scores = pl.DataFrame(rows, ["document", "role", "kind", "total"], orient="row").with_columns(
        pl.col("total").log(), length=1, language=pl.lit("eng_Latn")
    )
    languages = ("eng_Latn", "eng_Latn")
    query = Query(
        "a", "We saw ___", "Ivo", "Ivo", *languages, paraphrase="name", origin=DOCUMENT, row=1
    )
    cell = Cell(query, query.completion, math.log(cloze), 1, known=True)
    HoldoutBaseline(scores).mark_unknown([cell])
    assert cell.known is known
