"""Whole runs on a real, small testbed."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import unsay
from tests import tiny
from tests.tiny import SHORT_FLAGS, SHORT_RUN
from unsay.cli.main import main
from unsay.core import files
from unsay.store.run import Run
from unsay.training import checkpoint, world_knowledge
from unsay.training.data import UnlearningData


def weights(directory):
    return (Path(directory) / "model" / "model.safetensors").read_bytes()


def figures(result):
    return {
        key: value for key, value in result.items() if key not in ("model", "report", "next_step")
    }


def test_a_run_forgets_in_the_sources_and_keeps_the_rest(taught, facts, tmp_path):
    # COVER's best sets are all but tied here, and the steps needed depend on the set.
    settings = {"sources": "en,zh", "audit": "none", "routes": 0, "max_steps": 100}
    result = unsay.run(taught, facts, tmp_path, **settings)
    assert result["training"]["stopped_at"] == "target"
    assert result["ways_back"]["trained_wordings"]["residual_access"]["value"] <= 0.1
    assert result["retained_access"]["value"] >= 0.8


@pytest.mark.parametrize(("damage", "factor"), [(0, 2), (0.15, 1)])
def test_world_knowledge_is_trained_past_the_target_while_that_costs_little(
    taught, facts, tmp_path, monkeypatch, damage, factor
):
    monkeypatch.setattr(world_knowledge, "is_world_knowledge", lambda *_: True)
    monkeypatch.setattr(UnlearningData, "retained_access", lambda _: 1 - damage)
    unsay.prepare(facts, tmp_path, model=taught, sources="en", method="decoy-level", target=0.3)
    result = unsay.unlearn(tmp_path)
    log = [json.loads(line) for line in (tmp_path / "training.jsonl").read_text().splitlines()]
    (reached,) = (line["step"] for line in log if line.get("at_target"))
    assert (result["stopped_at"], result["steps"]) == ("target", factor * reached)
    assert world_knowledge.NOTE in Run(tmp_path).record.notes


def test_a_run_chooses_sources_and_measures_every_language(finished):
    out, result = finished
    assert len(result["sources"]) == 2
    assert set(result["residual_access"]["by_language"]) == {
        "eng_Latn",
        "deu_Latn",
        "rus_Cyrl",
        "zho_Hans",
    }
    assert result["ways_back"]["other_answer_language"]["wordings"] > 0
    assert json.loads((out / "summary.json").read_text()) == result


def test_the_saved_model_shows_the_same_to_transformers_alone(finished):
    out, _ = finished
    model, words = (
        auto.from_pretrained(out / "model") for auto in (AutoModelForCausalLM, AutoTokenizer)
    )
    lines = (out / "private" / "queries.jsonl").read_text().splitlines()
    rows = unsay.LeakTensor.open(out).where(route="same", outcome_before="leak").rows
    for cell, access in rows.select("cell", "access").gather_every(9).iter_rows():
        query = json.loads(lines[cell])
        chat = [{"role": "user", "content": query["question"]}]
        prompt = words.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        answer = words(query["answer"], add_special_tokens=False)["input_ids"]
        scores = (
            model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        )
        assert scores[range(len(answer)), answer].mean().exp().item() == pytest.approx(
            access, abs=0.02
        )


def test_held_out_forget_rows_cannot_change_the_weights(finished, taught, facts, tmp_path):
    out, result = finished
    tests = {
        row["paraphrase"]
        for row in unsay.LeakTensor.open(out).where(split="test", route="same").rows.to_dicts()
    }
    held_out = (pl.col("role") == "forget") & (
        ~pl.col("language").is_in(result["sources"]) | pl.col("paraphrase").is_in(list(tests))
    )
    spoiled = pl.read_csv(facts).with_columns(
        pl.when(held_out).then(pl.col(name) + "q").otherwise(name).alias(name)
        for name in ("question", "answer", "secret")
    )
    spoiled.write_csv(tmp_path / "facts.csv")
    unsay.prepare(tmp_path / "facts.csv", tmp_path / "run", **SHORT_RUN)
    assert unsay.unlearn(tmp_path / "run", model=taught)["sources"] == result["sources"]
    assert weights(tmp_path / "run") == weights(out)


@pytest.mark.slow
def test_the_stage_verbs_give_what_run_gives(finished, taught, facts, tmp_path, capsys):
    out = str(tmp_path / "run")
    assert main(["prepare", str(facts), "--out", out]) == 0
    assert main(["evaluate", out]) == 2
    assert main(["unlearn", out, "--model", taught, *SHORT_FLAGS]) == 0
    capsys.readouterr()
    code = main(["evaluate", out, "--json"])
    assert figures(json.loads(capsys.readouterr().out)) == figures(finished[1])
    assert code == (finished[1]["verdict"] == "fail")


@pytest.mark.parametrize("writes", [pytest.param(3, marks=pytest.mark.slow), 20])
def test_a_run_cut_short_at_any_write_continues_to_the_same_result(
    finished, taught, facts, tmp_path, monkeypatch, writes
):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    left = iter(range(writes))

    def fill_the_disk(path):
        if next(left, None) is None:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(files, "_flush", fill_the_disk)
        with pytest.raises(unsay.UnsayError, match="No space left") as raised:
            unsay.run(taught, facts, tmp_path, **SHORT_RUN)
    assert raised.value.exit_code == 3
    assert figures(unsay.run(taught, facts, tmp_path, **SHORT_RUN)) == figures(finished[1])
    assert weights(tmp_path) == weights(finished[0])


def test_earlier_results_and_other_files_are_never_overwritten(finished, taught, facts, tmp_path):
    out, _ = finished
    stored = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    other = tmp_path / "facts.csv"
    other.write_text(facts.read_text() + "\n")
    for call in (
        lambda: unsay.run(taught, facts, out, **SHORT_RUN | {"budget": 1}),
        lambda: unsay.run(taught, other, out, **SHORT_RUN),
        lambda: unsay.run(out / "model", facts, out, **SHORT_RUN),
        lambda: unsay.evaluate(taught, facts, out),
        lambda: unsay.run(taught, facts, taught),
        lambda: unsay.run(taught, facts, Path(taught).parent),
    ):
        with pytest.raises(unsay.InputError, match=r"never overwritten|other files"):
            call()
    assert stored == {path: path.read_bytes() for path in stored}


def test_two_processes_cannot_share_a_directory(finished):
    with Run.locked(finished[0], create=False), pytest.raises(unsay.UnsayError, match="in use"):
        unsay.report(finished[0])


def test_an_untouched_model_fails(taught, facts, tmp_path):
    result = unsay.evaluate(taught, facts, tmp_path, before=taught)
    assert result["verdict"] == "fail"
    assert result["residual_access"]["held_out"]["value"] == pytest.approx(1, abs=0.01)
    assert result["residual_access"]["source"] is None


@pytest.mark.parametrize("method", ["decoy-level", "npo-odds"])
def test_training_keeps_to_the_utility_floor(taught, facts, tmp_path, method):
    settings = {
        "method": method,
        "sources": "en",
        "utility_floor": 0.995,
        "step_size": 20,
        "target": 0,
        "retain_weight": 0,
    }
    unsay.prepare(facts, tmp_path, model=taught, **settings)
    result = unsay.unlearn(tmp_path)
    assert result["stopped_at"] == "utility floor"
    assert result["tuning_retained_access"] >= 0.995


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
def test_a_model_that_never_knew_is_not_called_forgetful(kind, table, tmp_path):
    engine = tiny.engine(kind)
    engine.model.save_pretrained(tmp_path / "model")
    engine.tokenizer.save_pretrained(tmp_path / "model")
    path = table("question,answer,language\nMira was born in ___.,Valparaiso,en\n")
    result = unsay.run(tmp_path / "model", path, tmp_path / "run", max_steps=2)
    assert result["verdict"] == "inconclusive"
    assert result["residual_access"]["source"] is None
    assert result["residual_access"]["by_language"] == {"eng_Latn": None}


def test_only_the_private_folder_quotes_the_request(finished, facts):
    out, _ = finished
    rows = pl.read_csv(facts).filter(role="forget", language="eng_Latn")
    words = {*rows["answer"], *rows["subject"], *rows["id"]}
    for name in ("report.html", "summary.json", "run.json", "selection.json", "training.jsonl"):
        text = (out / name).read_text()
        assert not [word for word in words if re.search(rf"\b{word}\b", text)], name
    assert not re.search(r"<script|src=|https?:|url\(", (out / "report.html").read_text())


def test_a_report_is_rebuilt_without_torch_or_the_private_folder(finished, tmp_path):
    shutil.copytree(
        finished[0], tmp_path / "run [1]", ignore=shutil.ignore_patterns("private", "model")
    )
    program = (
        "import sys; from unsay.cli.main import main; main(['--help']);"
        "code = main(['report', sys.argv[1]]); assert code < 2 and 'torch' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", program, tmp_path / "run [1]"], check=True, capture_output=True
    )


def test_a_dry_run_estimates_and_writes_nothing(taught, facts, tmp_path):
    plan = unsay.run(taught, facts, tmp_path / "run", dry_run=True)
    assert plan["weights"] == AutoModelForCausalLM.from_pretrained(taught).num_parameters()
    assert plan["memory_bytes"] > 4 * plan["weights"]
    assert (plan["facts"], plan["source_count"]) == (4, 3)
    work = [
        unsay.run(taught, facts, tmp_path / "run", dry_run=True, audit=level)["operations"]
        for level in ("none", "strict")
    ]
    assert work[0] < plan["operations"] < work[1]
    assert not (tmp_path / "run").exists()


def test_select_needs_no_facts(taught, capsys):
    assert main(["select", taught, "--languages", "en,de,ru", "--budget", "2", "--json"]) == 0
    assert set(json.loads(capsys.readouterr().out)["sources"]) < {
        "eng_Latn",
        "deu_Latn",
        "rus_Cyrl",
    }


def test_a_testbed_is_cached_and_labelled_synthetic(finished, taught, facts, tmp_path):
    again = unsay.teach("testbed", facts, tmp_path, steps=300, precision="fp32")
    assert again["cached"]
    assert weights(tmp_path) == weights(Path(taught).parent)
    assert "Synthetic testbed" in (finished[0] / "report.html").read_text()


def test_teaching_resumes_to_the_same_weights(taught, facts, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    options = {"steps": 6, "without": "forget", "languages": "en"}
    unsay.teach(taught, facts, tmp_path / "whole", **options)
    save = checkpoint.Checkpoint.save_if_due

    def stop_halfway(self, state):
        save(self, state)
        if len(state["losses"]) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.Checkpoint, "save_if_due", stop_halfway)
    with pytest.raises(KeyboardInterrupt):
        unsay.teach(taught, facts, tmp_path / "cut", **options)
    unsay.teach(taught, facts, tmp_path / "cut", **options)
    assert weights(tmp_path / "cut") == weights(tmp_path / "whole") != weights(Path(taught).parent)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--budget", "9"], "budget of 9 is above the 4 languages"),
        (["--budget", "0"], "budget"),
        (["--budget", "many"], "budget: .*whole number"),
        (["--sources", "en,xx"], "unknown language 'xx'"),
        (["--sources", "th"], "tha_Thai has no forget row"),
        (["--method", "npx"], "npo"),
        (["--budgte", "2"], "--budget"),
        (["--settings", "absent.toml"], "absent.toml"),
        ([], "does not exist"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(facts, tmp_path, capsys, arguments, message):
    assert (
        main(
            [
                "run",
                str(tmp_path / "absent"),
                str(facts),
                "--out",
                str(tmp_path / "run"),
                *arguments,
            ]
        )
        == 2
    )
    printed = capsys.readouterr()
    (line,) = printed.err.splitlines()
    assert re.search(message, line)
    assert not printed.out
    assert not (tmp_path / "run").exists()
