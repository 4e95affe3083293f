import json
import shutil

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM

import unsay
from unsay.cli.main import main
from unsay.shipping import adapter

TOKENS = torch.arange(10, 40)[None]


def logits(folder, adapters=None, auto=AutoModelForCausalLM):
    model = auto.from_pretrained(folder, dtype=torch.float32)
    model = PeftModel.from_pretrained(model, adapters) if adapters else model
    return model(input_ids=TOKENS).logits.detach()


@pytest.mark.parametrize("kind", ["llama", "gpt2", "xlm-roberta"])
def test_a_lora_run_gives_an_adapter_of_its_rank_with_its_logits(run_on, kind, tmp_path):
    original, run = run_on(kind, weights="lora", lora_rank=3)
    result = unsay.export(run, format="adapter", out=tmp_path / "adapter")
    auto = AutoModelForMaskedLM if kind == "xlm-roberta" else AutoModelForCausalLM
    expected = logits(run / "model", auto=auto)
    assert result["rank"] == 3 and result["error"] < 1e-4
    torch.testing.assert_close(logits(original, result["path"], auto), expected, atol=1e-3, rtol=0)
    assert (logits(original, auto=auto) - expected).abs().max() > 0.1
    assert result["verdict"] == result["run_verdict"] == unsay.report(run)["verdict"]
    assert "can take it off" in result["notes"][0]
    assert "can take it off" in (tmp_path / "adapter" / "README.md").read_text()


def test_whole_matrices_get_the_smallest_rank_that_holds_them(run_on, tmp_path, monkeypatch):
    original, run = run_on("llama", max_steps=1)
    result = unsay.export(run, format="adapter", out=tmp_path / "adapter")
    assert result["matrices"] == 6 and result["error"] <= result["tolerance"]
    exported = logits(original, result["path"])
    torch.testing.assert_close(exported, logits(run / "model"), atol=5e-3, rtol=0)
    monkeypatch.setattr(adapter, "MAX_RANK", result["rank"] - 1)
    with pytest.raises(unsay.InputError, match=r"has a rank above .* --weights lora"):
        unsay.export(run, format="adapter", out=tmp_path / "smaller")
    assert not (tmp_path / "smaller").exists()


def test_changed_embeddings_are_refused(run_on, tmp_path):
    with pytest.raises(unsay.InputError, match=r"embed_tokens.weight changed.* --weights lora"):
        unsay.export(run_on("llama", weights="all")[1], format="adapter", out=tmp_path / "a")


@pytest.mark.slow
def test_an_adapter_that_misses_the_saved_models_rounding_is_measured(run_on, tmp_path, capsys):
    _, run = run_on("llama", dtype=torch.bfloat16, weights="lora", lora_rank=3)
    code = main(["export", str(run), "--format", "adapter", "--out", str(tmp_path / "a"), "--json"])
    result, measured = json.loads(capsys.readouterr().out), unsay.report(run)
    assert code == (result["verdict"] == "fail")
    assert result["rank"] == 3 and result["error"] > result["tolerance"]
    assert result["report"].startswith(str(run / "private"))
    values = [r["residual_access"]["source"]["value"] for r in (result, measured)]
    assert values[0] != values[1] and values[0] == pytest.approx(values[1], abs=0.02)


def test_a_model_that_was_not_measured_is_refused(run_on, tmp_path):
    original, made = run_on("llama", max_steps=1)
    run = shutil.copytree(made, tmp_path / "run")
    shutil.copy(original / "model.safetensors", run / "model")
    with pytest.raises(unsay.InputError, match="not the model that was measured"):
        unsay.export(run, format="adapter", out=tmp_path / "adapter")


def test_an_original_that_has_changed_is_refused(run_on, tmp_path):
    original, run = run_on("llama", max_steps=1)
    (added := original / "added.json").write_text("{}")
    try:
        with pytest.raises(unsay.InputError, match="has changed since this run began"):
            unsay.export(run, format="adapter", out=tmp_path / "adapter")
    finally:
        added.unlink()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--format adapter --out kept", "nothing is overwritten"),
        ("--format gguf --like kept --out kept", "nothing is overwritten"),
        ("--format adapter --out run/model/adapter", "inside the run's model folder"),
        ("--format adapter --out new --like kept", "go with --format gguf"),
        ("--format gguf --out new", "needs --like"),
        ("--format gguf --out new --like kept", "is no GGUF file"),
        ("--format gguf --out new --like absent", "is no GGUF file"),
        ("--format gguf --out new --like kept --server absent", "not a program"),
        ("--format onnx --out new", "onnx"),
    ],
)
def test_bad_input_is_named(run_on, tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run_on("llama", max_steps=1)[1], "run")
    (tmp_path / "kept").write_text("the user's")
    assert main(["export", "run", *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "kept").read_text() == "the user's" and not (tmp_path / "new").exists()
