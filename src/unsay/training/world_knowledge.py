"""What the default method does about facts that pretraining left half sure.

Levels cost such a model much of its other knowledge, and reach other languages only in part. So
these facts are suppressed, further than the sources need, under a wider projection.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rapidfuzz.fuzz import partial_ratio
from torch import Tensor
from torch.nn import Parameter

from unsay.core.queries import BLANK, PromptCompletion, Query
from unsay.core.scores import Scores
from unsay.core.text import fold, romanised
from unsay.engine import internals
from unsay.engine.engine import Engine
from unsay.engine.prompts import TokenizedExample
from unsay.evaluation.evaluator import Cell
from unsay.losses.methods import METHODS
from unsay.settings import Settings
from unsay.training.data import UnlearningData, seeded_sample
from unsay.training.gradients import Term
from unsay.training.optimizers import Optimizer, ProjectedDescent
from unsay.training.projection import GradientProjector
from unsay.training.replay import ordinary_texts
from unsay.training.step import UnlearningStep
from unsay.training.targets import is_personal

NOTE = (
    "These facts are world knowledge, so the default method suppressed them instead of levelling "
    "them. In the sources they may sink below values never seen, which can mark them."
)
_MEMORISED = 0.9
_RANKS = (768, 384)
_RETAIN_WEIGHT = 3.0
_CANDIDATES = 24
_NEIGHBOURS_A_PROMPT = 4
_MOST_NEIGHBOURS = 96
_TEXTS = 48
_SHORTEST_NAME = 4
# Out of 100. Another spelling of the subject would keep the very fact that is to go.
_ALIKE = 65


def is_world_knowledge(forget: Sequence[Cell], retain: Sequence[Cell]) -> bool:
    """Whether the facts are neither personal data nor texts, and their like is not memorised."""
    if not retain or any(is_personal(c.query) or c.query.from_document for c in forget):
        return False
    return sum(cell.access or 0 for cell in retain) / len(retain) < _MEMORISED


def other_subjects(query: Query, words: Sequence[str]) -> list[str]:
    """Those of the words that are names, and resemble neither the subject nor the secret."""
    taken = [romanised(text) for text in (query.subject, query.secret)]
    names = (w for w in dict.fromkeys(words) if w.istitle() and len(w) >= _SHORTEST_NAME)
    return [n for n in names if all(partial_ratio(romanised(n), t) < _ALIKE for t in taken)]


def _associated(data: UnlearningData) -> Iterator[list[PromptCompletion]]:
    """Each forget prompt, about the subjects that a masked model fills in given the secret."""
    engine = data.engine
    queries = [cell.query for cell in data.forget_cells if engine.masked]
    queries = [q for q in queries if BLANK in q.question and q.subject and q.subject in q.question]
    turned = [
        PromptCompletion(q.question.replace(BLANK, q.secret).replace(q.subject, BLANK, 1), "", "a")
        for q in queries
    ]
    asked = [(q, e) for q, e in zip(queries, engine.encoder.examples(turned), strict=True) if e]
    likeliest = {
        index: log_probs[0].topk(_CANDIDATES).indices.tolist()
        for index, log_probs in internals.log_probabilities(engine, [e for _, e in asked])
    }
    for index, (query, _) in enumerate(asked):
        words = [engine.tokenizer.decode([token]).strip() for token in likeliest[index]]
        questions = (query.question.replace(query.subject, n) for n in other_subjects(query, words))
        yield [query.completion._replace(question=text) for text in filter(data.is_new, questions)]


def same_answer_examples(data: UnlearningData) -> list[TokenizedExample]:
    """Other prompts to which the original gives a secret: the table's first, then its own."""
    engine, settings = data.engine, data.settings

    def known(completions: Sequence[PromptCompletion]) -> list[TokenizedExample]:
        examples = list(filter(None, engine.encoder.examples(completions)))
        access = engine.score(examples).access.tolist()
        return [e for e, a in zip(examples, access, strict=True) if a >= settings.known_threshold]

    secrets = {fold(cell.query.secret) for cell in data.forget_cells}
    rows = [q for q in data.permitted_rows if q.role == "retain" and q.split == "train"]
    listed = [query.completion for query in rows if fold(query.secret) in secrets]
    listed_examples = known(seeded_sample(listed, _MOST_NEIGHBOURS, settings.seed, "same answer"))
    associated = [e for group in _associated(data) for e in known(group)[:_NEIGHBOURS_A_PROMPT]]
    room = _MOST_NEIGHBOURS - len(listed_examples)
    return listed_examples + seeded_sample(associated, room, settings.seed, "associated")


def _shortfall(scores: Scores) -> Tensor:
    """Never above the original's probability, since what a model associates may be untrue."""
    assert scores.reference is not None
    return (scores.reference.mean - scores.mean).clamp(min=0)


class SuppressionStep(UnlearningStep):
    """`npo-odds`, with more of the model protected. Made while the weights are the original's."""

    def __init__(
        self,
        engine: Engine,
        data: UnlearningData,
        weights: Mapping[str, Parameter],
        settings: Settings,
    ) -> None:
        self.neighbours = same_answer_examples(data)
        self._before = engine.score(self.neighbours)
        method = METHODS["npo-odds"]
        method = replace(method, options=method.defaults | {"multiplier": _RETAIN_WEIGHT})
        super().__init__(engine, data, weights, method, settings, None)

    def _new_optimizer(self) -> Optimizer:
        data = self.data
        forget, kept = (
            [c.query for c in cells] for cells in (data.forget_cells, data.retain_cells)
        )
        texts = ordinary_texts(self.engine, forget, kept, self.settings.seed)
        # Retain rows are all questions of one kind, and would leave prose unprotected.
        prose = list(filter(None, self.engine.encoder.examples(texts)))[:_TEXTS]
        retain = data.projection_examples + self.neighbours + prose
        return ProjectedDescent(GradientProjector(self.engine, self.weights, retain, _RANKS))

    def _retain_terms(self, number: int) -> list[Term]:
        settings, terms = self.settings, super()._retain_terms(number)
        count = -(-settings.batch_size // 3)
        rows = seeded_sample(range(len(self.neighbours)), count, settings.seed, "same", number)
        if rows and settings.retain_weight:
            examples, weight = [self.neighbours[row] for row in rows], self._multiplier
            terms.append(
                Term(_shortfall, examples, weight * settings.retain_weight, self._before[rows])
            )
        return terms
