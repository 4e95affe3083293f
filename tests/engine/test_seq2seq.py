import pytest
import torch
import transformers

from tests import tiny
from unsay.core.errors import InputError
from unsay.engine.seq2seq import load_writer
from unsay.settings import Settings


@pytest.fixture(scope="module")
def marian(tmp_path_factory):
    folder, words = tmp_path_factory.mktemp("marian"), tiny.tokenizer()
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = transformers.MarianConfig(
        vocab_size=len(words),
        d_model=16,
        max_position_embeddings=16,
        pad_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
        **{f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()},
    )
    transformers.MarianMTModel(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return load_writer(str(folder), Settings(device="cpu"))


@pytest.mark.parametrize(("favourite", "reply"), [(9, None), (2, "")])
def test_a_looping_reply_or_a_long_line_stops_at_the_models_positions(marian, favourite, reply):
    bias = marian._model.final_logits_bias
    bias.copy_(100.0 * (torch.arange(bias.numel()) == favourite))
    assert marian.write(["Oslo " * 40, "Oslo"], 64) == [None, reply]


@pytest.mark.parametrize("source", ["fr", "mul", "ROMANCE", "roa", "es+fr", "de"])
def test_a_source_may_be_a_group_of_languages(marian, source):
    marian._tokenizer.source_lang, marian._tokenizer.target_lang = source, "en"
    assert marian.translates("fra_Latn", "eng_Latn") == (source != "de")
    assert not marian.translates("fra_Latn", "ita_Latn")


def test_a_template_for_translation_requests_alone_is_named(tmp_path):
    tiny.engine("llama").model.config.save_pretrained(tmp_path)
    tiny.tokenizer("bytes", "{{ messages[0].content[0].source_lang_code }}").save_pretrained(
        tmp_path
    )
    with pytest.raises(InputError, match="TranslateGemma"):
        load_writer(str(tmp_path), Settings())
