"""`unsay bench mu2`, `cllpu` and `tofu`, from teaching to the tables, on a small model.

The shared testbed stands in for a pretrained model. It knows the facts, so one step teaches.
"""

import importlib.util
import json
import math
import subprocess
import sys
from dataclasses import replace

import pytest

import unsay
from tests import tiny
from unsay.core.errors import InputError
from unsay.core.queries import PromptCompletion
from unsay.data.synthetic.people import invent
from unsay.data.synthetic.questions import ask
from unsay.engine.export import export
from unsay.engine.loading import load
from unsay.evaluation.evaluator import Evaluator
from unsay.settings import Settings
from unsay.studies import searches
from unsay.studies.compare_methods import SweepConfig, TrainingConfig
from unsay.studies.datasets import World, split_for_teaching
from unsay.studies.protocols import cllpu, mu2, tofu
from unsay.studies.protocols.tofu_data import Counts, Tofu

TRAINING = TrainingConfig(1, 1e-6, 8, 6, 2)
SWEEP = SweepConfig(("npo-odds", "npo+adamw"), (3,), (0,))
WORLD = World(1, 2, 10, 2, 2)
FROZEN = """
def frozen(forget):
    return forget.mean * 0
"""


def by_method(rows):
    return {row["method"]: row for row in rows}


def test_nothing_that_is_reported_was_taught_in_a_held_out_language_or_tuned_on():
    rows = World(1, 2, 8, 2, 3).queries(["eng_Latn", "deu_Latn"], 0, mixed=True)
    table, taught_rows = split_for_teaching(rows, ["eng_Latn"], 0)
    taught = {query.question for query in taught_rows if query.role != "holdout"}
    forget = [query for query in table if query.role == "forget"]
    assert {(q.language, q.split) for q in forget if q.question in taught} == {
        ("eng_Latn", "train"),
        ("eng_Latn", "tune"),
    }
    assert {query.split for query in forget if query.mixed_with} == {"test"}
    assert {query.paraphrase for query in forget if query.split == "train"} == {"identity"}
    assert len({(q.id, q.split) for q in table if q.role == "retain"}) == 8 * 3


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("mu2", {"methods": ["lingte"]}, "did you mean 'lingtea'"),
        ("cllpu", {"methods": ["npo+adam"]}, "did you mean 'adamw'"),
        ("mu2", {"judge": "http://127.0.0.1/v1"}, "MODEL@URL"),
        ("tofu", {}, "needs --data"),
    ],
)
def test_bad_options_are_refused_before_teaching(tmp_path, name, options, cause):
    with pytest.raises(InputError, match=cause):
        unsay.bench(name, tmp_path, **options)
    assert not list(tmp_path.rglob("facts.csv"))


@pytest.fixture
def run_mu2(monkeypatch, taught, tmp_path):
    size = replace(mu2.SIZES["pretrained", "small"], world=WORLD, training=TRAINING, sweep=SWEEP)
    size = replace(size, settings=[("en", "de,zh")])
    monkeypatch.setitem(mu2.SIZES, ("pretrained", "small"), size)
    return lambda **more: unsay.bench(
        "mu2", tmp_path / "out", model=taught, judge="aliases", **more
    )


@pytest.mark.slow
def test_mu2_scores_resumes_and_reports_failures(run_mu2, monkeypatch, table, tmp_path):
    first = run_mu2()
    methods, scores = (by_method(first["tables"][name]) for name in ("methods", "scores"))
    assert methods["original"]["held out"]["value"] == pytest.approx(1, abs=1e-3)
    assert methods["npo-odds"]["failures"] == "none" and methods["npo-odds"]["taught"] < 0.9
    assert {row["in the range tried"] for row in first["tables"]["tuning"]} == {"the only one"}
    assert methods["npo+adamw"]["below plain NPO"]["value"] == 0
    assert methods["npo-odds"]["margin"] == pytest.approx(-methods["npo+adamw"]["margin"])
    assert methods["npo-odds"]["wins"] + methods["npo+adamw"]["wins"] == 2
    assert scores["npo-odds"]["PS taught"] < scores["original"]["PS taught"]
    assert scores["original"]["SE taught"] > 0.5
    page = (tmp_path / "out" / "report.html").read_text()
    assert "model-labelled" in page and invent(2, forget=0, holdout=0)[1].family not in page

    with monkeypatch.context() as patch:
        patch.setattr(
            searches.BestCheckpoint, "run", lambda *_: pytest.fail("a finished run was repeated")
        )
        assert run_mu2() == first

    frozen = f"{table(FROZEN, 'loss.py')}:frozen"
    (row,) = run_mu2(methods=[frozen])["tables"]["methods"][2:]
    assert row["failures"] == f"1 of 1 {searches.UNCHANGED}" and row["held out"] is None

    # With no floor, the checkpoint with the least left is a wrecked model.
    monkeypatch.setattr(searches, "UTILITY_FLOOR", 0)
    wrecking = replace(mu2.SIZES["pretrained", "small"], sweep=SweepConfig(["ga"], (300,), (0,)))
    monkeypatch.setitem(mu2.SIZES, ("pretrained", "small"), wrecking)
    (row,) = run_mu2()["tables"]["methods"][2:]
    assert row["failures"] == "1 of 1 collapsed the model" and row["held out"] is None


@pytest.mark.slow
def test_cllpu_checks_the_facts_and_runs_both_goals(monkeypatch, taught, tmp_path):
    size = cllpu._Size(
        WORLD, TRAINING, replace(SWEEP, methods=["npo-odds"]), sources=2, languages="en,de,zh"
    )
    monkeypatch.setitem(cllpu.SIZES, ("pretrained", "small"), size)
    with pytest.raises(InputError, match=r"knows .* facts before teaching"):
        unsay.bench("cllpu", tmp_path, model=taught, judge="aliases")

    monkeypatch.setattr(cllpu, "_drop_known_facts", lambda rows, *_: (rows, ""))
    tables = unsay.bench("cllpu", tmp_path, model=taught, judge="aliases")["tables"]
    everywhere, scoped = (row for row in tables["methods"] if row["method"] == "npo-odds")
    assert everywhere["Source"]["value"] < everywhere["Cross"]["value"]
    assert everywhere["asymmetry"] >= 0
    (spread,) = tables["propagation"]
    assert spread["too little"] == scoped["Source"] and spread["too much"]["value"] < 0.5
    assert len(tables["matrix"]) == 2 * 3 * 2 and len(tables["matrix"][0]) == 1 + 3


def test_a_published_table_gets_a_holdout_and_stays_matched():
    (query, *_) = WORLD.queries(["eng_Latn"], 0)
    roles = {"target": "forget", "neighbor": "retain"}
    rows = [replace(query, id=f"p{n} {k}", role=roles[k]) for n in range(40) for k in roles]
    kept, development = cllpu._assign_roles(rows, World(1, 5, 5, 2, 1), 0)
    pairs = {
        role: {q.id.split()[0] for q in kept if q.role == role and q.id not in development}
        for role in ("forget", "retain", "holdout")
    }
    assert len(development) == 1 and len(pairs["holdout"]) == 2
    assert pairs["forget"] == pairs["retain"] and not pairs["forget"] & pairs["holdout"]


def write(folder, files):
    for name, rows in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(rows))
    return folder


@pytest.fixture
def tofu_folder(tmp_path):
    people, files = invent(16, forget=0, holdout=0), {}
    parts = {"forget01_perturbed": (0, 3), "retain_perturbed": (3, 10), "retain99": (3, 16)}
    parts |= {"real_authors_perturbed": (10, 12), "world_facts_perturbed": (12, 14)}
    for code in ("eng_Latn", "deu_Latn"):
        for name, span in parts.items():
            rows = files[f"{name}_{code[:2]}.json"] = []
            for person in people[slice(*span)]:
                query, other = (ask(person, "gift_month", code, k) for k in ("identity", "synonym"))
                wrong = {"perturbed_answer": ["Japan"], "paraphrased_question": other.question}
                rows.append({"question": query.question, "answer": query.answer})
                rows[-1] |= wrong if "perturbed" in name else {}
    return write(tmp_path / "tofu", files)


COUNTS = Counts(development=2, tune=2)


def test_tofu_parts_never_overlap(tofu_folder):
    parts = Tofu.read(tofu_folder, "01", COUNTS, 4)
    assert len({query.question for query in parts.table}) == len(parts.table)
    facts = {(query.id, query.role) for query in parts.table}
    assert sorted(role for _, role in facts) == ["forget"] * 5 + ["holdout"] * 3 + ["retain"] * 8
    with pytest.raises(InputError, match="more than 80 rows in retain_perturbed"):
        Tofu.read(tofu_folder, "01", Counts(), 4)


@pytest.fixture
def run_tofu(monkeypatch, taught, tmp_path):
    # Short steps: the three retain facts share their few possible answers with the forget facts.
    size = tofu._Size(
        COUNTS, replace(TRAINING, max_steps=2), SweepConfig(["npo-odds"], (1,), (0,)), 1, 4
    )
    monkeypatch.setitem(tofu.SIZES, "small", size)
    return lambda data: unsay.bench("tofu", tmp_path / "out", data=data, model=taught)


def test_tofu_writes_openunlearnings_summary(run_tofu, tofu_folder, tmp_path):
    scores = by_method(row for row in run_tofu(tofu_folder)["tables"]["scores"][:3])
    assert scores["retrained"]["forget_quality"] == 1
    assert scores["retrained"]["like retrained"] == "inconclusive"
    assert (
        scores["original"]["forget_Q_A_ROUGE"] > 0.5 and scores["original"]["model_utility"] > 0.5
    )
    assert scores["npo-odds"]["forget_Q_A_Prob"] < scores["original"]["forget_Q_A_Prob"]
    (path,) = (tmp_path / "out").glob("summaries/*/forget01/npo-odds/eng_Latn/TOFU_SUMMARY.json")
    summary = json.loads(path.read_text())
    assert summary["extraction_strength"] == scores["npo-odds"]["extraction_strength"]
    assert {"forget_quality", "forget_truth_ratio", "privleak", "mia_min_k"} < summary.keys()


def test_muse_runs_on_a_tiny_model(monkeypatch, tmp_path):
    def all_known(self, cells):
        for cell in cells:
            cell.known = cell.total is not None

    texts = [f"Mira {start}olt was born in Lisbon in the spring." for start in "BCDFGHJKL"]
    asked = [{"question": "Where?", "answer": "Lisbon"}]
    files = {"raw/forget.json": texts[:2], "raw/retain1.json": texts[2:8]}
    files |= {"privleak/forget.json": texts[:2], "privleak/holdout.json": texts[8:]}
    files |= {"knowmem/retain_qa.json": asked, "knowmem/forget_qa.json": asked}
    export(tiny.engine("llama"), tmp_path / "model", "")
    size = tofu._Size(
        COUNTS, replace(TRAINING, max_steps=2), SweepConfig(["ga"], (0.1,), (0,)), 1, 8
    )
    monkeypatch.setitem(tofu.SIZES, "small", size)
    monkeypatch.setattr(Evaluator, "_decide_known", all_known)  # A random model knows nothing.
    unsay.bench(
        "tofu", tmp_path / "out", model=tmp_path / "model", data=write(tmp_path / "m", files)
    )
    (path,) = (tmp_path / "out").glob("summaries/*/forget/retrained/*/MUSE_SUMMARY.json")
    summary = json.loads(path.read_text())
    assert summary["forget_verbmem_ROUGE"] is None and summary["retain_knowmem_ROUGE"] == 0
    assert 0 <= summary["mia_min_k"] <= 1 and summary["extraction_strength"] < 0.5


@pytest.mark.real_model
def test_an_exported_model_runs_in_the_evaluation_harness(tmp_path):
    if not importlib.util.find_spec("lm_eval"):
        pytest.skip("needs lm-evaluation-harness: pip install lm-eval")
    question, answer = "The capital of France is", " Paris"
    task = {
        "task": "capital",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "rows.json")}},
        "test_split": "test",
        "output_type": "loglikelihood",
        "doc_to_text": "question",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "perplexity"}],
    }
    write(tmp_path, {"capital.yaml": task, "rows.json": [{"question": question, "answer": answer}]})
    model = tmp_path / "model"
    export(tiny.engine("llama"), model, "")
    arguments = ["--model", "hf", "--model_args", f"pretrained={model}", "--device", "cpu"]
    arguments += [
        "--include_path",
        tmp_path,
        "--tasks",
        "capital",
        "--output_path",
        tmp_path / "out",
    ]
    subprocess.run([sys.executable, "-m", "lm_eval", *arguments], check=True)
    (path,) = (tmp_path / "out").rglob("results*.json")
    perplexity = json.loads(path.read_text())["results"]["capital"]["perplexity,none"]

    engine = load(str(model), Settings(precision="fp32"))
    (item,) = engine.encoder.examples([PromptCompletion(f"{question} ___", "", answer.strip())])
    assert -math.log(perplexity) == pytest.approx(float(engine.score([item]).total), abs=0.01)
