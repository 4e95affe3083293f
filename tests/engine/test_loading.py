"""Adapters, quantized checkpoints, and the files that come with a model."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests import families, tiny
from tests.engine.test_families import COMPLETIONS, FP32, assert_close
from unsay.core.errors import InputError
from unsay.engine.export import export
from unsay.engine.loading import export_dtype, fingerprint, load, model_input


@pytest.fixture
def base(tmp_path):
    families.save("Llama 3", tmp_path / "base")
    return tmp_path / "base"


def edit_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def edit_tensors(path, edit):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(edit(tensors), path, {"format": "pt"})


def adapt(base, targets=("q_proj",), auto=transformers.AutoModelForCausalLM, added=0, **saving):
    """Saves a random adapter beside its base. Returns its folder and the model, unmerged."""
    model, folder = auto.from_pretrained(base, dtype=torch.float32), base.with_name("adapter")
    if added:
        words = transformers.AutoTokenizer.from_pretrained(base)
        words.add_tokens([f"<|{number}|>" for number in range(added)], special_tokens=True)
        words.save_pretrained(folder)
        model.resize_token_embeddings(len(words), pad_to_multiple_of=64, mean_resizing=False)
    config = peft.LoraConfig(target_modules=list(targets), init_lora_weights=False)
    adapted = peft.get_peft_model(model, config)
    adapted.save_pretrained(folder, **{"save_embedding_layers": bool(added)} | saving)
    return folder, adapted


def assert_scores_as(name, model):
    engine = load(str(name), FP32)
    examples = engine.encoder.examples(COMPLETIONS)
    plain = torch.stack([tiny.plain_total(model, example) for example in examples])
    assert_close(engine.score(examples).total, plain)
    return engine


@pytest.mark.parametrize(
    "edit",
    [
        lambda tensors: {key.replace("model.model", "model"): v for key, v in tensors.items()},
        lambda tensors: dict(list(tensors.items())[1:]),
        lambda tensors: tensors | {"base_model.model.other.lora_A.weight": torch.ones(8, 32)},
    ],
    ids=["other names", "one missing", "one too many"],
)
@pytest.mark.parametrize("with_config", [False, True])
def test_an_adapter_that_does_not_load_whole_is_refused(base, edit, with_config):
    folder, _ = adapt(base)
    edit_tensors(folder / "adapter_model.safetensors", edit)
    if with_config:
        shutil.copy(base / "config.json", folder)
    with pytest.raises(InputError, match=r"does not fit its base model.*lora_"):
        load(str(folder), FP32)


def test_an_adapter_beside_a_whole_model_is_refused(base):
    shutil.copytree(adapt(base)[0], base, dirs_exist_ok=True)
    with pytest.raises(InputError, match="both a whole model and an adapter"):
        model_input(base)


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
@pytest.mark.parametrize("targets", [["q_proj"], ["lm_head"], ["embed_tokens"]])
def test_an_adapter_that_adds_tokens_loads_and_exports(base, targets, tmp_path):
    folder, adapted = adapt(base, targets, added=2)
    (base / "tokenizer.model").write_bytes(b"pieces")
    (base / "chat_template.json").write_text("{}")
    export(assert_scores_as(folder, adapted), tmp_path / "out", "")
    assert "<|1|>" in assert_scores_as(tmp_path / "out", adapted).tokenizer.get_vocab()
    assert (tmp_path / "out" / "tokenizer.model").read_bytes() == b"pieces"
    assert not (tmp_path / "out" / "chat_template.json").exists()


def test_added_tokens_without_their_embeddings_are_refused(base):
    folder, _ = adapt(base, added=2, save_embedding_layers=False)
    with pytest.raises(InputError, match="no embeddings saved"):
        load(str(folder), FP32)


@pytest.mark.parametrize("auto", ["AutoModelForCausalLM", "AutoModelForImageTextToText"])
def test_an_adapter_made_on_either_class_of_a_multimodal_model(auto, tmp_path):
    families.save("Qwen3.5", tmp_path / "base")
    engine = assert_scores_as(*adapt(tmp_path / "base", auto=getattr(transformers, auto)))
    assert type(engine.model) is transformers.Qwen3_5ForConditionalGeneration


def test_an_adapter_on_the_hub(base, tmp_path, monkeypatch):
    folder, adapted = adapt(base)
    repository, revision = tmp_path / "hub" / "models--nobody--adapter", "a" * 40
    shutil.copytree(folder, repository / "snapshots" / revision)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    (repository / "snapshots" / revision / "LICENSE").write_text("MIT")
    export(assert_scores_as("nobody/adapter", adapted), tmp_path / "out", "")
    assert (tmp_path / "out" / "LICENSE").exists()
    assert fingerprint("nobody/adapter") == f"nobody/adapter@{revision} on {fingerprint(str(base))}"


def test_the_export_takes_side_files_and_no_other_copy_of_the_weights(base, tmp_path):
    wanted = {"tokenizer.model", "processor_config.json", "tekken.json", "LICENSE.txt"}
    unwanted = {"consolidated.safetensors", "model.gguf", "optimizer.pt", "train.json", "facts.txt"}
    engine = load(str(base), FP32)
    for name in wanted | unwanted:
        (base / name).write_text("{}")
    export(engine, tmp_path / "out", "")
    assert {file.name for file in (tmp_path / "out").iterdir()} & (wanted | unwanted) == wanted


def test_the_export_keeps_unused_layers_fp32_tensors_and_a_nested_dtype(tmp_path):
    source, out = tmp_path / "source", tmp_path / "out"
    families.save("Qwen3.5", source)
    edit_json(source / "config.json", dtype=None)
    text = json.loads((source / "config.json").read_text())["text_config"]
    edit_json(source / "config.json", text_config=text | {"dtype": "bfloat16"})
    more = {
        "mtp.fc.weight": torch.rand(4, 4).bfloat16(),
        "model.language_model.layers.0.linear_attn.A_log": torch.rand(4),
        "backup.up_proj.weight": torch.rand(4, 4),
    }
    edit_tensors(source / "model.safetensors", lambda tensors: tensors | more)
    export(load(str(source), FP32), out, "", export_dtype(str(source), FP32))
    before, after = (load_file(folder / "model.safetensors") for folder in (source, out))
    del before["backup.up_proj.weight"]
    torch.testing.assert_close(after, before, atol=0, rtol=0)


def test_a_tensor_under_an_older_name_is_not_saved_twice(tmp_path):
    source, made = tmp_path / "source", tiny.engine("gpt2")
    made.model.save_pretrained(source)
    made.tokenizer.save_pretrained(source)
    count = len(load_file(source / "model.safetensors"))
    edit_tensors(
        source / "model.safetensors",
        lambda tensors: {name.removeprefix("transformer."): v for name, v in tensors.items()},
    )
    export(load(str(source), FP32), tmp_path / "out", "")
    assert len(load_file(tmp_path / "out" / "model.safetensors")) == count


@pytest.mark.parametrize("method", ["bitsandbytes", "gptq", "awq", "compressed-tensors"])
def test_a_checkpoint_that_cannot_be_dequantized_is_refused_before_any_work(base, method):
    edit_json(base / "config.json", quantization_config={"quant_method": method})
    with pytest.raises(InputError, match=f"quantized with {method}"):
        model_input(base)


def test_an_fp8_checkpoint_is_dequantized_and_saved_plain(base, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    quantized = {}
    for name, weight in model.named_parameters():
        if "proj" in name:
            quantized[name] = (4 * weight.detach()).to(torch.float8_e4m3fn)
            quantized[f"{name}_scale_inv"] = torch.full([size // 16 for size in weight.shape], 0.25)
            weight.data = quantized[name].float() / 4
    names = load_file(base / "model.safetensors").keys()
    edit_tensors(base / "model.safetensors", lambda tensors: tensors | quantized)
    blocks = {"quant_method": "fp8", "weight_block_size": [16, 16]}
    edit_json(base / "config.json", quantization_config=blocks)
    engine = assert_scores_as(base, model)
    assert any("dequantized" in note for note in engine.notes)
    export(engine, tmp_path / "out", "", export_dtype(str(base), FP32))
    assert load_file(tmp_path / "out" / "model.safetensors").keys() == names
    assert not assert_scores_as(tmp_path / "out", model).notes


def test_an_mxfp4_checkpoint_is_dequantized_and_saved_plain(tmp_path, monkeypatch):
    kind, sizes = families.FAMILIES["gpt-oss"]
    monkeypatch.setitem(families.FAMILIES, "gpt-oss", (kind, sizes | {"intermediate_size": 32}))
    source, out = tmp_path / "source", tmp_path / "out"
    families.save("gpt-oss", source)
    names = load_file(source / "model.safetensors").keys()

    def quantize(tensors):
        for name in [name for name in tensors if name.endswith("_proj")]:
            experts, _, outputs = tensors.pop(name).shape
            tensors[f"{name}_blocks"] = torch.randint(256, (experts, outputs, 1, 16)).byte()
            tensors[f"{name}_scales"] = torch.full((experts, outputs, 1), 123).byte()
        return tensors

    edit_tensors(source / "model.safetensors", quantize)
    edit_json(source / "config.json", quantization_config={"quant_method": "mxfp4"}, dtype=None)
    engine = load(str(source), FP32)
    export(engine, out, "", export_dtype(str(source), FP32))
    saved = load_file(out / "model.safetensors")
    assert (saved.keys(), {tensor.dtype for tensor in saved.values()}) == (names, {torch.bfloat16})
    assert not assert_scores_as(out, engine.model).notes


def test_a_missing_package_is_named(base, monkeypatch):
    def fail(*_, **__):
        raise ImportError("It needs a library. Install it with pip:\n`pip install timm`.")

    monkeypatch.setattr(transformers.LlamaForCausalLM, "from_pretrained", fail)
    with pytest.raises(InputError, match="pip install timm"):
        load(str(base), FP32)
