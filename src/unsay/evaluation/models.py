"""Opening one of a run's models: its weights, its endpoint, or a table of its replies."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakKeyDictionary

from unsay.core.errors import InputError, UnsayError
from unsay.core.queries import Query
from unsay.data.discovery import file_input
from unsay.endpoint.client import KEY_VARIABLE, Ask, Endpoint
from unsay.endpoint.scoring import PLAIN_DECODING, SCORERS, Scorer, detect
from unsay.engine.engine import Engine
from unsay.engine.loading import fingerprint, load
from unsay.evaluation.evaluator import BaseEvaluator, Evaluator
from unsay.evaluation.index import FactIndex
from unsay.evaluation.remote import (
    CollectedEvaluator,
    EndpointEvaluator,
    read_collected,
)
from unsay.settings import Settings
from unsay.store.record import InputRef
from unsay.store.run import Run

BEFORE_KEY_VARIABLE = "UNSAY_BEFORE_API_KEY"


# The cap is on a whole command, however many models and stages it has.
_sent: WeakKeyDictionary[Run, int] = WeakKeyDictionary()


def load_engine(run: Run, given: InputRef, settings: Settings | None = None) -> Engine:
    """The weights that the run began with, and no others."""
    if given.hash and fingerprint(given.name) != given.hash:
        raise InputError(f"model {given.name} has changed since this run began")
    engine = load(given.name, settings or run.settings)
    run.note(*engine.notes)
    run.record.device = engine.hardware
    synthetic = bool(getattr(engine.config, "unsay_synthetic", False))
    run.record.synthetic = run.record.synthetic or synthetic
    return engine


@contextmanager
def open_model(
    run: Run, given: InputRef, queries: Sequence[Query], into: Run | None = None
) -> Iterator[BaseEvaluator]:
    """One of the run's models. `into` has the settings and holds the replies, if not `run`."""
    into, inputs = into or run, run.record.inputs
    role = "evaluated" if given is inputs.get("evaluated") else "model"
    index = FactIndex(queries, into.settings.seed)
    if not given.kind:
        yield Evaluator(load_engine(run, given, into.settings), index, into.settings)
        return
    if given.kind == "replies":
        path = Path(given.name)
        if file_input(path).hash != given.hash:
            raise InputError(f"{path} has changed since this run began")
        notes: list[str] = []
        replies = read_collected(path, queries, notes)
        if into is run:
            run.note(*notes)
        yield CollectedEvaluator(replies, index, into.settings, run.note)
        return
    # One server's key is never sent to another.
    other = inputs["evaluated"].kind == "endpoint" and given.name != inputs["evaluated"].name
    variable = BEFORE_KEY_VARIABLE if other else KEY_VARIABLE
    cache = into.private / "cache" / f"{role}.sqlite"
    with Endpoint(given.name, given.served_model or "", into.settings, cache, variable) as endpoint:
        endpoint.sent = _sent.get(run, 0)
        yield EndpointEvaluator(
            endpoint, _scorer(run, role, endpoint), index, into.settings, run.note
        )
        _sent[run] = endpoint.sent


def _scorer(run: Run, role: str, endpoint: Endpoint) -> Scorer | None:
    """Settled once, so that a resumed stage measures as it began."""
    chosen, endpoint.note = run.record.log_probabilities, run.note

    def probe(fields: dict[str, object]) -> None:
        """A request that the server cannot take should stop the run, not fill it with gaps."""
        (answer,) = endpoint.chat([Ask("Say hello.", 64, run.settings.system_prompt, extra=fields)])
        if answer.failure == "error" and answer.detail.startswith("HTTP 4"):
            if endpoint.failures:
                raise UnsayError(f"{endpoint.address.url} takes no request now: {answer.detail}")
            raise InputError(f"{endpoint.address.url} refused a plain request: {answer.detail}")
        endpoint.failures = 0  # No measurement is missing for it.

    if role not in chosen:
        probe({})
        if scorer := None if run.settings.replies_only else detect(endpoint):
            probe(PLAIN_DECODING)
        chosen[role] = scorer.name if scorer else None
        run.save()
    return SCORERS[name](endpoint) if (name := chosen[role]) else None
