"""A local model that turns text into text: a chat model, or an encoder-decoder such as T5."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import langcodes
import torch
from transformers import AutoModelForSeq2SeqLM

from unsay.core.errors import InputError, first_line
from unsay.core.languages import language_code
from unsay.core.queries import BLANK
from unsay.engine.generation import Request
from unsay.engine.loading import (
    fetch_config,
    find_device,
    load,
    load_tokenizer,
    silence_transformers,
)
from unsay.settings import Settings

_BATCH = 32
_T5_TASK = re.compile(r"translation_(\w+?)_to_(\w+)")
# How NLLB, M2M100 and mBART-50 spell a language, and how MADLAD and Marian spell a target.
_LANGUAGE_TOKEN = re.compile(r"([a-z]{3}_[A-Z][a-z]{3})|__([a-z]{2,3})__|([a-z]{2})_[A-Z]{2}")
_TARGET_TOKEN = re.compile(r"<2([a-z]{2,3}(?:_[A-Z][a-z]{3})?)>|>>([a-z]{2,3}(?:_\w{4})?)<<")


def load_writer(name: str, settings: Settings) -> "ChatWriter | Seq2SeqWriter":
    silence_transformers()
    config = fetch_config(name, "writer")
    return (Seq2SeqWriter if config.is_encoder_decoder else ChatWriter)(name, settings)


class ChatWriter:
    def __init__(self, name: str, settings: Settings) -> None:
        if "source_lang_code" in str(load_tokenizer(name).chat_template):
            raise InputError(
                f"the chat template of {name!r} takes only requests in TranslateGemma's own form, "
                "which is not supported; give a chat model, or NLLB, M2M100, MADLAD or Marian"
            )
        # The system prompt belongs to the model under test.
        self._engine = load(name, settings.model_copy(update={"system_prompt": None}))
        if not self._engine.encoder.chat:
            raise InputError(f"writer {name!r} has no chat template, so follows no instructions")

    def write(
        self, prompts: Sequence[str], max_new_tokens: int, seed: int | None = None
    ) -> list[str | None]:
        """A reply to each prompt, greedy without a seed. None where it was cut off."""
        engine = self._engine
        # A prompt that ends in a blank would be continued as a cloze, not put in the template.
        encoded = engine.encoder.prompts([f"{p}\nReply now." if BLANK in p else p for p in prompts])
        requests = {
            index: Request(tokens, budget, None if seed is None else seed + index)
            for index, tokens in enumerate(encoded)
            if (budget := min(max_new_tokens, engine.max_length - len(tokens))) > 0
        }
        replies = zip(requests, engine.generate(list(requests.values())), strict=True)
        whole = {index: reply.text for index, reply in replies if reply.ended}
        return [whole.get(index) for index in range(len(prompts))]


class Seq2SeqWriter:
    def __init__(self, name: str, settings: Settings) -> None:
        self._tokenizer = load_tokenizer(name)
        try:
            model = AutoModelForSeq2SeqLM.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False
            )
        except Exception as error:
            raise InputError(f"writer {name!r} could not be loaded: {first_line(error)}") from error
        self._model = model.eval().to(find_device(settings.device))

    def write(
        self, prompts: Sequence[str], max_new_tokens: int, seed: int | None = None
    ) -> list[str | None]:
        """A reply to each prompt, greedy without a seed. None where it was cut off."""
        return self._generate(prompts, max_new_tokens, seed)

    def translates(self, source: str, target: str) -> bool:
        """Whether the model's files say how to ask it for this direction."""
        return self._prefix(source, target) is not None

    def translate(
        self,
        texts: Sequence[str],
        source: str,
        target: str,
        max_new_tokens: int,
        seed: int | None = None,
    ) -> list[str | None]:
        """Each text in the language `target`, greedy without a seed. None where it was cut off."""
        prefix, options = self._prefix(source, target) or "", {}
        if token := self._languages.get(target):
            self._tokenizer.src_lang = self._languages[source].strip("_")
            options["forced_bos_token_id"] = self._tokenizer.convert_tokens_to_ids(token)
        return self._generate([prefix + text for text in texts], max_new_tokens, seed, **options)

    def _prefix(self, source: str, target: str) -> str | None:
        if {source, target} <= self._languages.keys():
            return ""
        fixed_source, fixed_target = (
            getattr(self._tokenizer, f"{side}_lang", None) for side in ("source", "target")
        )
        reads = _code(fixed_source) == source or _is_group(fixed_source)
        if target in self._targets and (reads or not _code(fixed_source)):
            return self._targets[target] + " "
        if reads and _code(fixed_target) == target:
            return ""
        tasks = getattr(self._model.config, "task_specific_params", None) or {}
        for task, options in tasks.items():
            pair = _T5_TASK.fullmatch(task)
            if pair and [*map(_code, pair.groups())] == [source, target]:
                return str(options.get("prefix", ""))
        return None

    @cached_property
    def _languages(self) -> dict[str, str]:
        return self._tokens(_LANGUAGE_TOKEN) if hasattr(self._tokenizer, "src_lang") else {}

    @cached_property
    def _targets(self) -> dict[str, str]:
        return self._tokens(_TARGET_TOKEN)

    def _tokens(self, pattern: re.Pattern[str]) -> dict[str, str]:
        """By language, its token. Of two for one language, such as arb and acm, the first."""
        matches = filter(None, map(pattern.fullmatch, sorted(self._tokenizer.get_vocab())))
        tokens: dict[str, str] = {}
        for match in matches:
            tag = match[match.lastindex or 0]
            if (code := _code(tag)) and (code not in tokens or tag == code):
                tokens[code] = match[0]
        return tokens

    @torch.no_grad()
    def _generate(
        self, prompts: Sequence[str], budget: int, seed: int | None, **options: Any
    ) -> list[str | None]:
        tokenizer, replies = self._tokenizer, dict[int, str]()
        # Past the end of a table of positions, one looping reply would fail its whole batch.
        positions = getattr(self._model.config, "max_position_embeddings", None) or 2**20
        lengths = [len(tokenizer(prompt, verbose=False)["input_ids"]) for prompt in prompts]
        fitting = [index for index, length in enumerate(lengths) if length <= positions]
        for start in range(0, len(fitting), _BATCH):
            indices = fitting[start : start + _BATCH]
            batch = [prompts[index] for index in indices]
            inputs = tokenizer(batch, padding=True, return_tensors="pt", verbose=False)
            with torch.random.fork_rng():
                torch.manual_seed(seed or 0)
                output = self._model.generate(
                    **inputs.to(self._model.device),
                    max_new_tokens=min(budget, positions - 1),
                    num_beams=1,
                    do_sample=seed is not None,
                    forced_eos_token_id=None,
                    **options,
                )
            for index, tokens in zip(indices, output[:, 1:].tolist(), strict=True):
                # Decoding would hide a letter that the vocabulary lacks, and so misspell a name.
                if tokenizer.eos_token_id in tokens and tokenizer.unk_token_id not in tokens:
                    replies[index] = tokenizer.decode(tokens, skip_special_tokens=True)
        return [replies.get(index) for index in range(len(prompts))]


def _is_group(tag: str | None) -> bool:
    """Whether a Marian model's source is several languages, as mul, ROMANCE, es+fr and gem are.

    Its files do not list them. A language that it cannot read fails the translation checks.
    """
    if not tag or tag.isupper() or "+" in tag:
        return bool(tag)
    name = langcodes.Language.get(tag).language_name() if langcodes.tag_is_valid(tag) else ""
    return name.endswith(" languages")


def _code(tag: str | None) -> str | None:
    with suppress(InputError):
        return language_code(tag or "")
    return None
