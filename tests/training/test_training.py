import math
from functools import partial

import pytest
import torch

from tests import tiny
from tests.losses.test_methods import QUERIES
from unsay.core.matching.views import Span
from unsay.core.queries import PromptCompletion, Query
from unsay.core.scores import Scores
from unsay.engine.internals import trainable
from unsay.evaluation.index import Leak
from unsay.losses.forget import npo, npo_odds
from unsay.losses.retain import negative_log_likelihood
from unsay.settings import Settings
from unsay.store.run import Run
from unsay.training import checkpoint
from unsay.training.data import UnlearningData, ValidationSet, permitted
from unsay.training.gradients import Term, accumulate
from unsay.training.optimizers import ProjectedDescent
from unsay.training.projection import GradientProjector
from unsay.training.teach import teachable
from unsay.training.unlearn import unlearn

ROWS = [
    PromptCompletion(f"Where was {name} born?", "", city)
    for name, city in [
        ("Mira Holt", "Lisbon"),
        ("Ana", "Paris is the city"),
        ("她", "北京"),
        ("Mira", "Oslo"),
    ]
]


def scores(now, before):
    length = torch.ones(1)
    return Scores(
        torch.tensor([now]).log().requires_grad_(),
        length,
        Scores(torch.tensor([before]).log(), length),
    )


def test_losses_match_hand_worked_values():
    assert npo(scores(0.3, 0.3), beta=0.1).item() == pytest.approx(13.863, abs=1e-3)
    assert npo(scores(0.1, 0.4), beta=0.5).item() == pytest.approx(4 * math.log(1.5))
    # Odds of 4 against even odds; then odds of 1/9 against the original's 1/4.
    assert npo_odds(scores(0.8, 0.9), beta=0.5).item() == pytest.approx(4 * math.log(3), rel=1e-4)
    assert npo_odds(scores(0.1, 0.2), beta=0.5).item() == pytest.approx(
        4 * math.log(5 / 3), rel=1e-4
    )
    assert negative_log_likelihood(Scores(torch.tensor([-6.0]), torch.tensor([2]))).item() == 3


def test_npo_on_odds_still_pulls_on_a_fact_that_is_nearly_certain():
    pulls = []
    for loss in (npo, npo_odds):
        logit = torch.tensor([8.0], requires_grad=True)
        total = torch.nn.functional.logsigmoid(logit)
        loss(
            Scores(total, torch.ones(1), Scores(total.detach(), torch.ones(1))), beta=0.5
        ).backward()
        pulls.append(logit.grad.item())
    assert pulls[0] < 0.001
    assert pulls[1] > 1.5


@pytest.mark.parametrize("loss", [npo, npo_odds])
def test_the_gradient_is_the_same_for_any_split_into_calls(loss):
    engine, results = tiny.engine("llama"), []
    examples = engine.encoder.examples(ROWS)
    reference = engine.score(examples)
    terms = [
        Term(partial(loss, beta=0.5), examples[:3], reference=reference[:3]),
        Term(negative_log_likelihood, examples[2:], 2),
    ]
    for engine.runner.capacity in (128, 40, 1):
        with trainable(engine, (0, 1)) as weights:
            means = accumulate(engine, terms)
            results.append((means, [weight.grad.clone() for weight in weights.values()]))
    torch.testing.assert_close(results[1:], [results[0]] * 2, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "bert"])
def test_a_projected_step_spares_the_retain_rows(kind):
    damage = []
    for retained in (slice(1, 2), slice(3, 4)):
        engine = tiny.engine(kind)
        examples = engine.encoder.examples(ROWS)
        before = engine.states(examples[1:2])
        with trainable(engine, (0, 1)) as weights:
            projector = GradientProjector(engine, weights, examples[retained])
            accumulate(engine, [Term(lambda scored: scored.total, examples[:1])])
            optimizer = ProjectedDescent(projector)
            slope = optimizer.slope()
            was = engine.score(examples[:1]).total
            optimizer.step(0.01)
        assert (was - engine.score(examples[:1]).total).item() == pytest.approx(
            0.01 * slope, rel=0.1
        )
        damage.append((engine.states(examples[1:2]) - before).norm())
    assert damage[0] < damage[1] / 2


def row(role, split, language="eng_Latn", answer_language=None, **more):
    return Query("a", "Q", "A", "A", language, answer_language or language, role, split, **more)


def test_training_is_permitted_only_source_wordings_and_steering_retain_rows():
    allowed = [row("forget", "train"), row("forget", "tune"), row("retain", "train", "deu_Latn")]
    barred = [
        row("forget", "test"),
        row("forget", "train", "deu_Latn"),
        row("forget", "train", answer_language="deu_Latn"),
        row("forget", "train", mixed_with="deu_Latn"),
        row("retain", "test"),
        row("holdout", "train"),
    ]
    assert permitted(allowed + barred, ["eng_Latn"]) == allowed


def test_teaching_leaves_out_holdouts_test_wordings_and_other_languages():
    rows = [
        row("forget", "train"),
        row("retain", None),
        row("forget", "test", paraphrase="variant_1"),
        row("retain", None, paraphrase="variant_1"),
        row("holdout", None),
        row("retain", None, "deu_Latn"),
    ]
    assert teachable(rows, ["eng_Latn"], []) == rows[:2]
    assert teachable(rows, ["eng_Latn"], ["forget"]) == rows[1:2]


def test_a_checkpoint_and_the_log_keep_their_stored_keys(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN", 0)
    with Run.locked(tmp_path, create=True) as run:
        limits = {"max_steps": 1, "known_threshold": 1e-9, "utility_floor": 0, "target": 0}
        run.configure(Settings(method="npo-odds", **limits))
        unlearn(run, tiny.engine("llama"), QUERIES, ["eng_Latn"], lambda *_: [])
    state = torch.load(run.private / "checkpoint.pt")["state"]
    keys = "safe log setbacks added inspected start optimizer garbled extensions"
    keys += " stride multiplier spoken"
    assert list(state) == keys.split()
    assert state["log"][-1]["stride"] == state["stride"] > 0


@pytest.mark.parametrize(
    ("partial_leak", "steps", "reason"),
    [(True, 2, "point where nothing improved"), (False, 4, "step limit")],
)
def test_training_waits_for_a_whole_leak_and_not_for_a_part(
    partial_leak, steps, reason, tmp_path, monkeypatch
):
    leaks = [Leak(Span(0, 1), None, partial_leak)]
    monkeypatch.setattr(UnlearningData, "still_leaking", lambda _: (leaks, []))
    monkeypatch.setattr(ValidationSet, "residual", lambda *_: (0.001, 0.001))
    with Run.locked(tmp_path, create=True) as run:
        limits = {"max_steps": 4, "known_threshold": 1e-9, "utility_floor": 0}
        run.configure(Settings(method="npo-odds", **limits))
        result = unlearn(run, tiny.engine("llama"), QUERIES, ["eng_Latn"], lambda *_: [])
    assert (result["steps"], result["stopped_at"]) == (steps, reason)
