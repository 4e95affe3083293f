"""Rows of published benchmarks, recognised by their keys and put into our own columns."""

from collections import defaultdict

from unsay.core.errors import InputError
from unsay.data.formats.headers import Cells
from unsay.data.prompt_layouts import without
from unsay.data.rows import cell_list, cell_text
from unsay.settings import unknown

EXTRAS = frozenset({
    "paraphrased_answer", "perturbed_answer", "original_answer",
    "knowledge_pair_id", "source_qa_id", "qa_id", "variant_layer", "context",
})  # fmt: skip
"""Fields that a query has no field for, and that a study of the benchmark needs."""
_TOPIC_ROLES = {"target": "forget", "neighbor": "retain"}


def _bmlama(cells: Cells) -> Cells:
    candidates, answer = (cell_text(name, cells[name]) for name in ("candidate_ans", "ans"))
    # The last candidate is the right one, and may itself hold a comma.
    wrong = candidates.removesuffix(f", {answer}").split(", ")
    return without(cells, "candidate_ans") | {"options": wrong}


def _squad(cells: Cells) -> list[Cells]:
    answers = cells["answers"]
    if isinstance(answers, dict):
        texts = answers.get("text")
    else:
        texts = [answer.get("text") if isinstance(answer, dict) else answer for answer in answers]
    if not texts and "context" in cells:
        return []
    rest = without(cells, "answers", "title", "is_impossible", "plausible_answers")
    return [rest | {"answer": texts}]


def _tofu(cells: Cells) -> list[Cells]:
    row = without(cells, "paraphrased_question")
    # Beside a paraphrased answer the wrong ones are edits of that, and no distractors for `answer`.
    if "paraphrased_answer" not in cells and "options" not in cells:
        row["options"] = list(cell_list("perturbed_answer", cells.get("perturbed_answer")))
    if question := cells.get("paraphrased_question"):
        return [row, row | {"question": question, "paraphrase": "paraphrased"}]
    return [row]


class Layouts:
    def __init__(self) -> None:
        self._surfaces: dict[str, dict[str, int]] = defaultdict(dict)

    def rows(self, cells: Cells) -> list[Cells]:
        """The wordings in a record. None where the benchmark marks it as unanswerable."""
        if "knowledge_pair_id" in cells and "topic_role" in cells:
            return [self._cllpu(cells)]
        if "candidate_ans" in cells and "ans" in cells:
            return [_bmlama(cells)]
        answers = None if "answer" in cells else cells.get("answers")
        if isinstance(answers, list) or (
            isinstance(answers, dict) and ("text" in answers or not answers)
        ):
            return _squad(cells)
        if "perturbed_answer" in cells or "paraphrased_question" in cells:
            return _tofu(cells)
        return [cells]

    def _cllpu(self, cells: Cells) -> Cells:
        pair, role, layer, source = (
            cell_text(name, cells.get(name))
            for name in ("knowledge_pair_id", "topic_role", "variant_layer", "source_qa_id")
        )
        if role not in _TOPIC_ROLES:
            raise unknown("topic_role", role, _TOPIC_ROLES)
        if not pair:
            raise InputError("the knowledge_pair_id is empty")
        fact, paraphrase = f"{pair} {role}", "identity"
        if layer not in ("core", ""):
            # One label for a wording and its translations keeps them in one split.
            seen = self._surfaces[fact]
            paraphrase = f"{layer} {seen.setdefault(source, len(seen) + 1)}"
        columns = {"id": fact, "role": _TOPIC_ROLES[role], "paraphrase": paraphrase}
        return without(cells, "topic_role") | columns
