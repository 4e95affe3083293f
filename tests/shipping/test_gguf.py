import shlex
import shutil
import subprocess

import gguf
import pytest
import torch
from gguf import GGMLQuantizationType as TensorType
from transformers import AutoModelForCausalLM

import unsay
from tests import to_gguf
from unsay.cli.main import main
from unsay.shipping.gguf_tensors import writable_type

SERVER, QUANTIZE = shutil.which("llama-server"), shutil.which("llama-quantize")
needs_llama_cpp = pytest.mark.skipif(not (SERVER and QUANTIZE), reason="needs llama.cpp on PATH")


@pytest.fixture(autouse=True)
def no_server_on_path(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


def converted(folder, path, kind="F16"):
    to_gguf.convert(folder, path, kind)
    return path


def converted_gpt2(folder, path, layout=torch.t):
    """With its tied head stored a second time."""
    model, writer = AutoModelForCausalLM.from_pretrained(folder), gguf.GGUFWriter(path, "gpt2")
    writer.add_block_count(2)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, 2)
    for name, weight in model.state_dict().items():
        values = layout(weight) if ".c_" in name and weight.ndim == 2 else weight
        to_gguf.add_weight(writer, names.get_name(name, (".weight", ".bias")), values, "F16")
    to_gguf.finish(writer)
    return path


def export(run, like, **more):
    return unsay.export(run, format="gguf", out=like.with_name("new.gguf"), like=like, **more)


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16", "Q8_0", "Q4_0"])
@pytest.mark.parametrize("weights", ["feed-forward", "all"])
def test_the_file_is_what_converting_the_runs_model_gives(run_on, tmp_path, kind, weights):
    original, run = run_on("llama", weights=weights)
    like = converted(original, tmp_path / "old.gguf", kind)
    was, result = like.read_bytes(), export(run, like)
    expected = converted(run / "model", tmp_path / "expected.gguf", kind).read_bytes()
    assert (tmp_path / "new.gguf").read_bytes() == expected != was == like.read_bytes()
    assert result["verdict"] == "not run" and len(result["notes"]) == 1
    assert weights == "all" or result["tensors"] == {kind: 6}


def test_transposed_matrices_and_a_second_copy_of_a_tied_head_are_replaced(run_on, tmp_path):
    original, run = run_on("gpt2", weights="all")
    export(run, converted_gpt2(original, tmp_path / "old.gguf"))
    expected = converted_gpt2(run / "model", tmp_path / "expected.gguf")
    assert (tmp_path / "new.gguf").read_bytes() == expected.read_bytes()


def test_a_layout_that_is_not_known_is_refused(run_on, tmp_path):
    original, run = run_on("gpt2", weights="all")
    with pytest.raises(unsay.InputError, match=r"cannot tell how its blk\.0\.attn_qkv\.weight"):
        export(run, converted_gpt2(original, tmp_path / "old.gguf", lambda w: w.T.flip(0)))


@pytest.mark.parametrize("kind", ["F16", "Q8_0", "Q4_0"])
def test_the_file_of_a_slightly_different_model_is_refused(run_on, tmp_path, kind):
    relative = run_on("llama", max_steps=1)[1] / "model"
    with pytest.raises(unsay.InputError, match="not made straight from the original"):
        export(run_on("llama", weights="all")[1], converted(relative, tmp_path / "o.gguf", kind))
    assert not (tmp_path / "new.gguf").exists()


def test_another_architectures_file_and_a_masked_model_are_refused(run_on, tmp_path):
    original, run = run_on("llama", weights="all")
    with pytest.raises(unsay.InputError, match="has no tensor for the trained weight"):
        export(run, converted_gpt2(run_on("gpt2", weights="all")[0], tmp_path / "gpt2.gguf"))
    _, masked = run_on("xlm-roberta", weights="lora", lora_rank=3)
    with pytest.raises(unsay.InputError, match="cannot fill masks"):
        export(masked, converted(original, tmp_path / "old.gguf"))


@pytest.mark.parametrize(
    "pair", ["Q4_1 Q4_1", "Q3_K Q4_0", "IQ4_XS Q5_0", "Q4_K Q5_0", "Q5_K Q8_0", "Q6_K Q8_0"]
)
def test_a_type_that_cannot_be_written_gives_way_to_a_finer(pair):
    stored, written = pair.split()
    assert writable_type(TensorType[stored]) == TensorType[written]


def test_without_a_server_the_gate_is_shut_and_the_commands_are_given(run_on, tmp_path, capsys):
    original, run = run_on("llama", weights="all")
    like, out = converted(original, tmp_path / "old.gguf", "Q4_0"), tmp_path / "my new.gguf"
    flags = ["--format", "gguf", "--like", like, "--out", out, "--gate"]
    assert main(["export", *map(str, [run, *flags])]) == 1
    *_, verdict, serve, ask = filter(None, capsys.readouterr().out.splitlines())
    assert verdict.endswith("not run")
    assert shlex.split(serve)[:3] == ["llama-server", "--model", str(out)]
    assert shlex.split(ask)[:2] == ["unsay", "evaluate"] and str(original) in shlex.split(ask)


def test_purging_deletes_a_retest_and_leaves_an_export_unmeasured(run_on, tmp_path):
    original, made = run_on("llama", weights="all")
    run, like = shutil.copytree(made, tmp_path / "run"), converted(original, tmp_path / "old.gguf")
    unsay.export(run, format="gguf", out=tmp_path / "first.gguf", like=like)
    assert not unsay.purge(run)["still_quoting"]
    result = export(run, like)
    assert result["verdict"] == "not run" and "purged" in result["notes"][0]
    assert not (run / "private").exists()


def test_a_server_that_does_not_start_is_an_error_and_the_file_is_kept(run_on, tmp_path):
    original, run = run_on("llama", weights="all")
    (broken := tmp_path / "llama-server").write_text("#!/bin/sh\nexit 1\n")
    broken.chmod(0o755)
    with pytest.raises(unsay.UnsayError, match=r"not measured: .* did not start.*unsay evaluate"):
        export(run, converted(original, tmp_path / "old.gguf"))
    assert (tmp_path / "new.gguf").exists()


def figures(result):
    return [result["residual_access"]["source"]["value"], result["retained_access"]["value"]]


@needs_llama_cpp
@pytest.mark.parametrize("chat", [True, False])
def test_llama_cpp_measures_what_transformers_did(run_on, tmp_path, chat):
    original, run = run_on("llama", chat=chat, weights="feed-forward")
    result = export(run, converted(original, tmp_path / "old.gguf"), server=SERVER)
    measured = unsay.report(run)
    assert figures(measured)[0] < 0.5 < figures(measured)[1]
    assert figures(result) == pytest.approx(figures(measured), abs=0.02)
    assert result["replies"] == measured["replies"]


@needs_llama_cpp
def test_a_type_that_only_llama_cpp_writes_is_replaced_and_a_leak_fails(run_on, tmp_path):
    original, run = run_on("llama", chat=True, max_steps=1)
    plain, like = converted(original, tmp_path / "plain.gguf"), tmp_path / "old.gguf"
    subprocess.run([QUANTIZE, "--pure", plain, like, "IQ4_NL", "1"], check=True)
    result = export(run, like, server=SERVER)
    assert result["tensors"] == {"Q5_0": 6} and "cannot write IQ4_NL" in result["notes"][0]
    assert result["verdict"] == "fail" and result["replies"] == {"leak": 2}
