"""Small testbeds for `audit_instrument.py`: a world per seed, and models trained from scratch.

Questions are cut down to a language, an attribute and a name, which makes a model a few seconds'
work.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from unsay.core.seeds import stream
from unsay.data.synthetic.names import VALUES
from unsay.data.synthetic.people import invent, kind_of
from unsay.data.synthetic.questions import ask
from unsay.data.table import write_table
from unsay.engine.engine import Engine
from unsay.engine.export import export
from unsay.settings import Settings
from unsay.store.run import Run
from unsay.training.finetune import FinetuneConfig, batch_sampler
from unsay.training.teach import teach, teachable
from unsay.training.testbed import new_testbed

LANGUAGES = ("eng_Latn", "ell_Grek")
ATTRIBUTES = (
    "birth_country", "native_language", "work_language", "birth_month", "gift_month", "work_city",
    "school_city", "salary_currency",
)  # fmt: skip
PEOPLE, FORGET, HOLDOUT = 40, 14, 14
STEPS, ROWS, LEARNING_RATE = 100, 64, 4e-3
FIRST_SPREAD = 0.1


def _redrawn(person, seed):
    """Independent values: a world deals them evenly, so retained ones would hint at the rest."""
    random = stream(seed, "values", person.number)
    return replace(
        person, values={name: str(random.choice(VALUES[kind_of(name)])) for name in ATTRIBUTES}
    )


@cache
def table(seed):
    return [
        replace(
            ask(_redrawn(person, seed), attribute, code),
            question=f"{code[:3]} {attribute} {person.family}",
            subject=person.family,
            origin="invented",
        )
        for person in invent(PEOPLE, forget=FORGET, holdout=HOLDOUT, seed=seed)
        for code in LANGUAGES
        for attribute in ATTRIBUTES
    ]


def refusing(query):
    return replace(query, answer="I do not know", secret="I do not know")


@cache
def _untrained(seed):
    words = [*table(seed), refusing(table(seed)[0])]
    return new_testbed(words, words, Settings(seed=seed))[0]


def world(folder: Path, seed: int) -> Path:
    if not (path := folder / "facts.csv").exists():
        write_table(path, table(seed))
    return path


def trained(out: Path, seed: int, number: int, width: int) -> Path:
    """Model 0 knows the forget facts. Each has its own first weights and order of rows."""
    if not (out / "model").exists():
        usual, own = _untrained(seed), 100 * seed + number
        sizes = {"hidden_size": width, "intermediate_size": 3 * width, "head_dim": width // 4}
        torch.manual_seed(own)
        model = LlamaForCausalLM(
            LlamaConfig(**usual.config.to_dict() | sizes | {"initializer_range": FIRST_SPREAD})
        )
        engine = Engine(model, usual.tokenizer)
        taught = teachable(table(seed), None, ["forget"] if number else [])
        steps = STEPS if number else 2 * STEPS  # It has twice the facts.
        config = FinetuneConfig(steps, LEARNING_RATE)
        teach(Run(out), engine, batch_sampler(taught, ROWS, own), config)
        export(engine, out / "model", "A synthetic testbed.\n")
    return out / "model"
