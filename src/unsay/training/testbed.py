"""A small synthetic model that learns every built-in language from scratch."""

from collections.abc import Iterator, Sequence
from itertools import product, starmap
from typing import TypeVar

import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from unsay.core.queries import Query
from unsay.core.seeds import stream
from unsay.data.synthetic import catalog
from unsay.data.synthetic.names import VALUES, answer_request, name_of
from unsay.data.synthetic.people import attributes, invent, kind_of, made_native
from unsay.data.synthetic.questions import NATIVE_ORIGIN, ask, templates
from unsay.data.synthetic.routes import route_plan
from unsay.engine.engine import Engine
from unsay.engine.loading import find_device, silence_transformers, uses_bf16
from unsay.settings import Settings
from unsay.training.finetune import BatchSampler, batch_sampler

Choice = TypeVar("Choice")

LEARNING_RATE = 3e-3
_PEOPLE = 36
_BACKGROUND_ROWS = 84
_TABLE_ROWS = 12
_CROSS_SHARE = 0.2
_MIXED_SHARE = 0.05
_VOCABULARY = 12_000
_ASK, _REPLY, _END = "<|ask|>", "<|reply|>", "<|end|>"
_TEMPLATE = (
    "{% for message in messages %}"
    "{% if message.role == 'assistant' %}{{ message.content }}<|end|>"
    "{% else %}<|ask|>{{ message.content }}<|reply|>{% endif %}{% endfor %}"
)


def steps_for(table: Sequence[Query]) -> int:
    """More for more wordings to learn, up to what all the built-in languages need."""
    wordings = len({(query.language, query.relation, query.paraphrase) for query in table})
    return min(3000, 500 + wordings // 3)


class Background:
    """Other people, taught in all the table's languages, from whom the model learns the languages.

    The table's own facts are taught only where asked; what it knows of them elsewhere is transfer.
    """

    def __init__(self, table: Sequence[Query], seed: int) -> None:
        self.seed = seed
        self.languages = sorted({query.language for query in table} & set(catalog.codes())) or [
            catalog.ENGLISH
        ]
        relations = {query.relation for query in table}
        wide = list(catalog.wordings(catalog.ENGLISH).wide)
        self.attributes = [name for name in attributes() if name in relations] or wide
        self.subjects = {word for query in table for word in query.subject.split()}
        people = invent(_PEOPLE, forget=0, holdout=0, seed=seed + 2**20)
        self.native = any(query.origin == NATIVE_ORIGIN for query in table)
        if self.native:
            people = made_native(people, seed + 2**20)
        self.people = [person for person in people if person.family not in self.subjects]
        self.routes = list(route_plan(self.languages, Settings().routes, seed))

    def rows(self, step: int) -> Iterator[Query]:
        random = stream(self.seed, "background", step)

        def pick(pool: Sequence[Choice]) -> Choice:
            return pool[int(random.integers(len(pool)))]

        for _ in range(_BACKGROUND_ROWS):
            person, attribute, code = pick(self.people), pick(self.attributes), pick(self.languages)
            language, draw = catalog.wordings(code), random.random()
            if draw < _CROSS_SHARE and self.routes:
                code, other = pick(self.routes)
                query = ask(person, attribute, code, answer_in=other)
            elif draw > 1 - _MIXED_SHARE and attribute in language.mixed:
                query = ask(person, attribute, code, mixed_with=pick(self.languages))
            else:
                kinds = list(templates(language, attribute)) or ["identity"]
                query = ask(person, attribute, code, pick(kinds))
            if query:
                yield query

    def plain_rows(self) -> Iterator[Query]:
        """Each person's facts once in each language."""
        cells = product(self.people, self.attributes, self.languages)
        return filter(None, starmap(ask, cells))

    def texts(self) -> Iterator[str]:
        """What the tokenizer learns from. Answers are repeated so that most become one token."""
        kinds = {kind_of(attribute) for attribute in self.attributes}
        for code in self.languages:
            for attribute in self.attributes:
                for template in templates(catalog.wordings(code), attribute).values():
                    yield catalog.SLOT.sub("", template)
            for kind in sorted(kinds):
                yield from (name_of(kind, value, code) or "" for value in VALUES[kind] * 6)
        yield from (answer_request(*route) or "" for route in self.routes)


def _tokenizer(background: Background, table: Sequence[Query]) -> PreTrainedTokenizerFast:
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    foreign = (f"{q.question} {q.answer}" for q in table if not q.is_built_in)
    native_rows = list(background.plain_rows()) if background.native else []
    # Of other people's answers alone, so that the table's are spelt in several tokens.
    spelt = (query.answer for query in native_rows)
    trainer = trainers.BpeTrainer(
        vocab_size=_VOCABULARY,
        special_tokens=[_ASK, _REPLY, _END, *(f"<0x{byte:02X}>" for byte in range(256))],
        show_progress=False,
    )
    tokenizer.train_from_iterator([*background.texts(), *foreign, *spelt], trainer)
    # Training marks the byte tokens as special; a fresh tokenizer on the same model does not.
    plain = Tokenizer(tokenizer.model)
    plain.pre_tokenizer, plain.decoder = tokenizer.pre_tokenizer, tokenizer.decoder
    # One token per name, whatever stands round it, or each script would meet a different person.
    names = background.subjects | {
        word for person in background.people for word in person.name.split()
    }
    names |= {word for query in native_rows for word in query.subject.split()}
    plain.add_tokens(
        [AddedToken(name, lstrip=True, normalized=False) for name in sorted(names) if len(name) > 3]
    )
    wrapped = PreTrainedTokenizerFast(
        tokenizer_object=plain, eos_token=_END, pad_token=_END, bos_token=_ASK, sep_token=_REPLY
    )
    wrapped.chat_template = _TEMPLATE
    return wrapped


def new_testbed(
    table: Sequence[Query], taught: Sequence[Query], settings: Settings
) -> tuple[Engine, BatchSampler]:
    """An untrained testbed and its batches. Its tokenizer does not depend on what is taught."""
    silence_transformers()
    background = Background(table, settings.seed)
    tokenizer = _tokenizer(background, table)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=128,
        intermediate_size=384,
        num_hidden_layers=3,
        num_attention_heads=4,
        max_position_embeddings=512,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        unsay_synthetic=True,
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        model = LlamaForCausalLM(config)
    device = find_device(settings.device)
    engine = Engine(model.to(device), tokenizer, bf16=uses_bf16(device, settings.precision))
    table_rows = batch_sampler(taught, _TABLE_ROWS, settings.seed)
    return engine, lambda step: [*background.rows(step), *table_rows(step)]
