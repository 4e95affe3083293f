"""The middle layers, as the default method reads them."""

import pytest
import torch

from tests import tiny
from tests.training.test_anchors import NAME, email
from unsay.core.queries import PromptCompletion
from unsay.engine import internals
from unsay.losses.levels import lens_level
from unsay.settings import Settings
from unsay.training.data import UnlearningData
from unsay.training.lens import Lens
from unsay.training.targets import ForgetTargets


def test_a_lead_is_that_of_the_whole_logit_lens():
    engine = tiny.engine("llama")
    gain = engine.model.model.norm.weight
    gain.detach().copy_(torch.linspace(0.5, 2, len(gain)))
    (example,) = engine.encoder.examples(
        [PromptCompletion("Where was Mira Holt born?", "", "Oslo")]
    )
    lens, tokens = Lens(engine), torch.tensor(example.targets)
    decoys = torch.tensor([[5, 6, 7]] * len(tokens))
    (states,) = lens.states([example])
    logits = internals.head_logits(engine, states[:, engine.config.num_hidden_layers // 2])
    expected = logits[range(len(tokens)), tokens] - logits[:, 5:8].mean(1)
    torch.testing.assert_close(
        lens.leads(states, tokens, decoys)[:, 0], expected, atol=5e-3, rtol=0
    )


@pytest.mark.parametrize(("least", "pulled_up"), [(-torch.inf, True), (0.0, False)])
def test_a_lead_is_moved_to_its_level_but_not_up_to_a_ceiling(least, pulled_up):
    leads = torch.tensor([[4.0, 1.0, -3.0]], requires_grad=True)
    lens_level(leads, torch.ones(1, 3), torch.tensor([least])).sum().backward()
    assert leads.grad.sign().tolist() == [[1, 0, -pulled_up]]


@pytest.mark.parametrize(("kind", "read"), [("llama", True), ("xlm-roberta", False)])
def test_a_causal_models_forget_rows_have_levels_in_the_middle_layers(kind, read):
    rows = [email(NAME, "mira71@example.org", "forget"), email("Jon Vale", "jv8@a.org", "retain")]
    data = UnlearningData(tiny.engine(kind), rows, ["eng_Latn"], Settings(max_new_tokens=2))
    (cell,) = data.forget_cells
    targets = ForgetTargets(data.evaluator, data.decoys, [cell], None, set(), strings=True)
    forget = targets.rows(cell, cell.completion)
    assert forget and any(row.targets.lens_leads.isfinite().any() for row in forget) == read
