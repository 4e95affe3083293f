"""Make a language model forget facts in every language, and show how far that worked."""

from unsay.api.certificates import certify, purge, verify
from unsay.api.comparison import compare
from unsay.api.erasure import erase
from unsay.api.evaluation import audit, evaluate, report
from unsay.api.shipping import export
from unsay.api.teaching import teach, world
from unsay.api.unlearning import prepare, run, select, unlearn
from unsay.core.errors import InputError, UnsayError
from unsay.core.matching import leaks
from unsay.core.scores import Scores
from unsay.core.statistics import Estimate
from unsay.core.text import rouge_l
from unsay.losses.base import loss
from unsay.store.tensor import LeakTensor
from unsay.studies.protocols import bench
from unsay.studies.protocols.demo import demo

__all__ = [
    "Estimate",
    "InputError",
    "LeakTensor",
    "Scores",
    "UnsayError",
    "audit",
    "bench",
    "certify",
    "compare",
    "demo",
    "erase",
    "evaluate",
    "export",
    "leaks",
    "loss",
    "prepare",
    "purge",
    "report",
    "rouge_l",
    "run",
    "select",
    "teach",
    "unlearn",
    "verify",
    "world",
]
