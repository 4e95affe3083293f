"""The last edit, which brings each part's lead over its decoys to that of a decoy."""

from contextlib import contextmanager

import pytest
import torch

from tests import tiny
from tests.training.test_pseudonyms import NAME, WIDE, rows
from unsay.core.seeds import stream
from unsay.engine import internals
from unsay.engine.weights import snapshot
from unsay.evaluation.decoys import Part
from unsay.settings import Settings
from unsay.training.data import UnlearningData
from unsay.training.leads import LeadEdit, Reading, shifts
from unsay.training.rewording import Rewording


@contextmanager
def lead_edit(family, layers=(0, 1)):
    engine = tiny.engine(family, **WIDE[family])
    retain = rows("Jon Vale", "retain", 1) + rows("Ida Lund", "retain", 2)
    table = rows(NAME, "forget", 7) + retain
    data = UnlearningData(engine, table, ["eng_Latn"], Settings(max_new_tokens=2))
    for cell in data.forget_cells:
        cell.known = True
    held = engine.encoder.examples([query.completion for query in retain], whole_reply=True)
    with internals.trainable(engine, layers) as weights:
        yield LeadEdit(data, weights, held, Rewording(engine, stream(0, "noise"))), weights


def mean_leads(readings):
    """Of each token over its decoys' median."""
    return torch.stack([
        torch.tensor(r.log_probs) - torch.tensor(alike).quantile(0.5, 0)
        for r in readings
        for alike in [[decoy for decoy in r.decoys if len(decoy) == len(r.log_probs)]]
    ]).mean(0)  # fmt: skip


def root_mean_square_lead(edit):
    """On prompts that the edit did not draw. A day or a month need only be as for look-alikes."""
    leads = []
    for part in edit._read(stream(1, "other prompts")):
        subject, controls = ([r for r, _ in part if r.is_control == side] for side in (False, True))
        common = subject[0].part.is_common_number
        leads.append(
            mean_leads(subject) - mean_leads(controls) if common else mean_leads(subject + controls)
        )
    return float(torch.cat(leads).square().mean()) ** 0.5


@pytest.mark.parametrize("family", WIDE)
def test_leads_shrink_on_other_prompts_and_only_the_last_matrix_changes(family):
    with lead_edit(family) as (edit, weights):
        before, original = root_mean_square_lead(edit), snapshot(weights)
        edit.apply()
        assert root_mean_square_lead(edit) < before / 2
        changed = [name for name in weights if not weights[name].equal(original[name])]
        assert changed == [internals.output_matrices(edit.engine, weights)[-1][1]]


def test_an_edit_that_harms_other_people_is_taken_back(monkeypatch):
    with lead_edit("llama") as (edit, weights):
        original, access = snapshot(weights), iter([1.0, 0.95])
        monkeypatch.setattr(edit.data, "retained_access", lambda: next(access))
        edit.apply()
        torch.testing.assert_close(snapshot(weights), original, rtol=0, atol=0)


@pytest.mark.parametrize("family", WIDE)
def test_a_retained_reply_that_the_edit_weakened_is_spared(family):
    moves = []
    for spared in (0, 1):
        with lead_edit(family) as (edit, _):
            before = edit.engine.token_states(edit.held[:1])[:, -1]
            edit.apply(lambda count=spared, held=edit.held: held[:count])
            moves.append((edit.engine.token_states(edit.held[:1])[:, -1] - before).norm())
    assert moves[1] < moves[0] / 5


def test_there_is_no_edit_where_the_last_layer_must_stay():
    with lead_edit("llama", (0, 0.5)) as (edit, _):
        assert not edit.usable


def reading(space, log_probs, decoy, *, is_control=False):
    return Reading(Part(0, 1, (), space, "both"), is_control, (), log_probs, [decoy] * 5)


def test_a_sunken_token_is_not_made_up_for_by_raising_one_that_is_high():
    assert shifts([reading(1000, [-6, -35], [-11, -10])]) == [[-5, 1.5]]


@pytest.mark.parametrize(("log_probs", "wanted"), [([-2, -3], -6), ([-9, -9], 0)])
def test_a_number_cut_into_more_tokens_than_its_decoys_is_only_lowered(log_probs, wanted):
    assert sum(shifts([reading(1000, log_probs, [-11])])[0]) == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("subject", "control", "wanted"),
    [(-5, -8, [-3, 0]), (-8, -7, [1, 0]), (-9, -4, [1.5, 0]), (-2, -1, [0, -1])],
    ids=["subject ahead", "control ahead", "in steps", "never past a fair guess"],
)
def test_a_month_rises_for_its_subject_before_it_falls_for_others(subject, control, wanted):
    readings = [reading(12, [subject], [-10]), reading(12, [control], [-10], is_control=True)]
    assert shifts(readings) == [[nats] for nats in wanted]


@pytest.mark.parametrize(
    ("subject", "control", "wanted"),
    [(-7, -10, [-3, 0]), (-10, -9, [0, -1]), (-30, -9, [0, -1.5])],
    ids=["subject ahead", "control ahead", "others may need the words"],
)
def test_words_are_lowered_on_the_side_that_leads_and_keep_their_spelling(subject, control, wanted):
    readings = [reading(0, [subject, 0], [-40]), reading(0, [control, 0], [-40], is_control=True)]
    assert shifts(readings) == [[nats, 0] for nats in wanted]
