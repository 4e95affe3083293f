"""Real runs on tiny models that were taught a table."""

from functools import cache

import pytest
import torch

import unsay
from tests import tiny
from unsay.data.table import read_table
from unsay.engine.export import export
from unsay.settings import Settings
from unsay.training.finetune import FinetuneConfig, finetune

CITIES = {"Mira": "Lisbon", "Holt": "Oslo", "Ana": "Paris", "Bo": "Rome", "Cy": "Lima"}
CITIES |= {"Di": "Cairo", "Ed": "Quito", "Flo": "Bern", "Gus": "Riga", "Ivy": "Doha"}
QUICK = {"audit": "none", "routes": 0, "max_new_tokens": 2, "samples": 0, "precision": "fp32"}


@pytest.fixture(scope="package")
def cities(tmp_path_factory):
    rows = [
        f"Where was {name} born?,{city},{name},birthplace,{'forget' if row < 2 else 'retain'},en"
        for row, (name, city) in enumerate(CITIES.items())
    ]
    path = tmp_path_factory.mktemp("cities") / "facts.csv"
    path.write_text("\n".join(["question,answer,subject,relation,role,language", *rows]))
    return path


@pytest.fixture(scope="package")
def run_on(cities, tmp_path_factory):
    """From an architecture and settings to the folders of an original and of a run on it."""

    @cache
    def teach(kind, chat, dtype):
        engine = tiny.engine(kind, tiny.CHATML if chat else None)
        completions = [query.completion for query in read_table(cities, Settings()).queries]
        examples = engine.encoder.examples(completions, whole_reply=True)
        list(finetune(engine, lambda step: examples, FinetuneConfig(120, 0.01)))
        export(engine, folder := tmp_path_factory.mktemp(kind) / "model", "", dtype)
        return folder

    @cache
    def run(kind, *, chat=False, dtype=torch.float32, **settings):
        original, out = teach(kind, chat, dtype), tmp_path_factory.mktemp("run")
        training = {"method": "npo-odds", "max_steps": 12, "utility_floor": 0}
        unsay.run(original, cities, out, **QUICK | training | settings)
        return original, out

    return run
