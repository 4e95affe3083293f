import gc
import os

import pytest
import torch
from filelock import FileLock

import unsay
from tests.tiny import SHORT_RUN
from unsay.core.files import cache_home

LANGUAGES = ["en", "de", "ru", "zh"]


def pytest_configure(config):
    if not config.getoption("--cuda"):  # Many tests need results that repeat bit for bit.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if "PYTEST_XDIST_WORKER" in os.environ:  # The workers already fill the cores.
        torch.set_num_threads(int(os.environ.setdefault("OMP_NUM_THREADS", "1")))


def pytest_addoption(parser):
    parser.addoption("--real-models", action="store_true", help="also run on pretrained models")
    parser.addoption("--cuda", action="store_true", help="use GPUs, for test_cuda.py")
    parser.addoption("--slow", action="store_true", help="also run the tests that take longest")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if "real_model" in item.keywords and not config.getoption("--real-models"):
            item.add_marker(pytest.mark.skip(reason="downloads a model; give --real-models"))
        elif item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="too slow for every commit; give --slow"))


def pytest_collection_finish(session):
    gc.freeze()  # A run collects after each model, and would walk all of torch every time.


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    # The model hub's cache follows the same variable, and should stay where it is.
    home = os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))  # noqa: PTH111
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", f"{home}/huggingface"))
        # Naming a folder keeps the trained testbed from one test run to the next.
        base = tmp_path_factory.getbasetemp()
        shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
        patch.setenv("XDG_CACHE_HOME", os.environ.get("UNSAY_TEST_CACHE") or str(shared / "cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def few_decoys_for_endpoints():
    """Each is a request. Endpoints get so few anyway, from twenty facts on."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("unsay.auditing.runner._FEW_FACTS", 0)
        yield


@pytest.fixture(scope="session")
def facts(tmp_path_factory):
    """Invented people in four languages, cut down to six paraphrase types."""
    import polars as pl

    path = tmp_path_factory.mktemp("world") / "facts.csv"
    unsay.world(path, people=24, languages=LANGUAGES, forget=2, holdout=1)
    kinds = ["identity", "synonym", "named_entity", "modality", "word_order", "converse"]
    pl.read_csv(path).filter(pl.col("paraphrase").is_in(kinds)).write_csv(path)
    return path


@pytest.fixture(scope="session")
def taught(facts, tmp_path_factory):
    """A real testbed that knows the table."""
    out = tmp_path_factory.mktemp("taught")
    with FileLock(cache_home() / "teaching.lock"):  # One worker trains; the rest find it cached.
        return unsay.teach("testbed", facts, out, steps=300, precision="fp32")["model"]


@pytest.fixture(scope="session")
def finished(taught, facts, tmp_path_factory):
    """A whole run, and its result."""
    out = tmp_path_factory.mktemp("run")
    return out, unsay.run(taught, facts, out, **SHORT_RUN)


@pytest.fixture
def table(tmp_path):
    def write(text, name="facts.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(text.encode(encoding))
        return path

    return write
