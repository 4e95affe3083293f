"""The review sheet: written for a person, read back, and the error rate that it shows."""

import csv
import io
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self, TypedDict

from unsay.core.errors import InputError
from unsay.core.files import read_json, write_json, write_text
from unsay.core.matching import Text
from unsay.core.queries import BLANK
from unsay.core.seeds import uniform
from unsay.core.statistics import ALPHA, Estimate, clopper_pearson_upper
from unsay.core.text import spreadsheet_safe
from unsay.data.errors import RowErrors, RowLocations
from unsay.data.records import read_records
from unsay.data.rows import cell_text
from unsay.expansion.candidates import NOT_MADE, PASSED, Candidate, failed, reasons

FORMAT = 1
SAMPLE = 60
"""With no error in this many, the rate is below 5% at 95% confidence."""
_COLUMNS = (
    "item", "why", "kind", "language", "original_question", "original_answer", "question",
    "answer", "checks", "verdict", "corrected_question", "corrected_answer",
)  # fmt: skip
_VERDICTS = dict.fromkeys(("ok", "okay", "yes", "right", "good", "correct"), True)
_VERDICTS |= dict.fromkeys(("wrong", "no", "bad", "incorrect"), False)
Why = Literal["sample", "flagged", "dropped"]


class Judgement(NamedTuple):
    right: bool
    """As it was written."""
    question: str = ""
    answer: str = ""


class IssuedItem(TypedDict):
    why: str
    question: str
    answer: str


class Tally(TypedDict):
    judged: int
    wrong: int


class ReviewOutcome(TypedDict):
    sample: Tally
    flagged: Tally
    dropped: Tally
    error_rate: dict[str, float] | None


def apply_judgement(item: Candidate, judgement: Judgement) -> None:
    """Overrule the item's checks, and put in the person's corrections."""
    if not (judgement.right or judgement.question or judgement.answer):
        item.checks["person"] = failed("a person marked it wrong")
        return
    query, source = item.query, item.source
    secret = judgement.answer or query.secret
    keeps_sentence = item.kind in ("secret", "paraphrase") and secret in source.answer
    item.checks["person"] = PASSED
    item.query = replace(
        query,
        question=judgement.question or query.question,
        answer=source.answer if keeps_sentence else secret,
        secret=secret,
        origin=query.origin if judgement.right else f"{query.origin}, corrected in review",
    )


@dataclass
class ReviewSheet:
    """What was put on the sheet, and what has come back."""

    issued: dict[str, IssuedItem] = field(default_factory=dict)
    verdicts: dict[str, Judgement] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.exists():
            return cls()
        stored = read_json(path)
        if stored.get("format") != FORMAT:
            raise InputError(
                f"{path} has format {stored.get('format')}; this release reads {FORMAT}"
            )
        return cls(stored["issued"], {key: Judgement(*v) for key, v in stored["verdicts"].items()})

    def save(self, path: Path) -> None:
        write_json(path, {"format": FORMAT, **vars(self)})

    def issue(self, items: Sequence[Candidate], path: Path, seed: int) -> None:
        """The sample is drawn from all kept items, flagged or not, so its errors are the grid's."""
        shown = [item for item in items if item.query.role != "holdout"]
        kept = sorted((i for i in shown if i.kept), key=lambda i: uniform(seed, "review", i.key))
        groups: dict[Why, list[Candidate]] = {
            "sample": kept[:SAMPLE],
            "flagged": [item for item in kept[SAMPLE:] if _is_flagged(item)],
            "dropped": [item for item in shown if not item.kept],
        }
        rows = [_row(item, why) for why, group in groups.items() for item in group]
        self.issued = {
            row["item"]: IssuedItem(why=row["why"], question=row["question"], answer=row["answer"])
            for row in rows
        }
        if rows:
            text = io.StringIO()
            writer = csv.DictWriter(text, _COLUMNS, quoting=csv.QUOTE_ALL)
            writer.writeheader()
            writer.writerows(
                {k: spreadsheet_safe(v.strip()) for k, v in row.items()} for row in rows
            )
            write_text(path, "\ufeff" + text.getvalue())  # The mark makes Excel read UTF-8.

    def read_back(self, path: Path, notes: list[str]) -> None:
        """Only the last three columns are read, since a spreadsheet rewrites dates and numbers."""
        errors, judgements = RowErrors(path, RowLocations()), dict[str, Judgement]()
        for number, cells in read_records(path, None, notes, required=("item", "verdict")):
            try:
                key, *filled = (cell_text(n, cells.get(n)) for n in ("item", *_COLUMNS[-3:]))
                if any(filled):
                    judgement = self._judgement(key.casefold(), *filled)
                    if judgements.setdefault(key.casefold(), judgement) != judgement:
                        raise InputError("the item has another verdict in an earlier row")
            except InputError as error:
                errors.add(number, str(error))
        errors.raise_if_any()
        if not judgements:
            raise InputError(
                f"{path} has no verdict or correction; write ok or wrong under verdict"
            )
        self.verdicts |= judgements

    def _judgement(self, key: str, word: str, question: str, answer: str) -> Judgement:
        if key not in self.issued:
            raise InputError("the item is not on this run's sheet")
        if word and word.casefold() not in _VERDICTS:
            raise InputError("the verdict is neither ok nor wrong")
        written = self.issued[key]
        question, answer = (
            "" if text in (old, spreadsheet_safe(old)) else text
            for old, text in ((written["question"], question), (written["answer"], answer))
        )
        right = _VERDICTS.get(word.casefold(), True) and not (question or answer)
        if right or question or answer:
            asked, secret = question or written["question"], answer or written["answer"]
            if not (asked and secret):
                raise InputError("to be used, it needs a corrected_question and a corrected_answer")
            if Text(asked).holds(secret) or asked.count(BLANK) > 1:
                raise InputError("the question holds its answer, or more than one blank")
        return Judgement(right, question, answer)

    def outcome(self) -> ReviewOutcome:
        """Per group, the items judged and found wrong. The sample's rate has an exact interval."""

        def tally(why: Why) -> Tally:
            right = [v.right for key, v in self.verdicts.items() if self.issued[key]["why"] == why]
            return Tally(judged=len(right), wrong=right.count(False))

        sample, rate = tally("sample"), None
        if judged := sample["judged"]:
            wrong = sample["wrong"]
            low = 1 - clopper_pearson_upper(judged - wrong, judged, ALPHA / 2)
            high = clopper_pearson_upper(wrong, judged, ALPHA / 2)
            rate = asdict(Estimate(wrong / judged, low, high))
        return ReviewOutcome(
            sample=sample, flagged=tally("flagged"), dropped=tally("dropped"), error_rate=rate
        )


def _is_flagged(item: Candidate) -> bool:
    """In doubt, or with no check made of what it means."""
    sense = [
        item.checks[name]
        for name in ("meaning", "back-translation", "review")
        if name in item.checks
    ]
    return bool(reasons(item.checks, "doubtful")) or (bool(sense) and set(sense) == {NOT_MADE})


def _row(item: Candidate, why: Why) -> dict[str, str]:
    remarks = [*reasons(item.checks, "failed"), *reasons(item.checks, "doubtful")]
    if unmade := [name for name, outcome in item.checks.items() if outcome == NOT_MADE]:
        remarks.append(f"not checked: {', '.join(unmade)}")
    source, query = item.source, item.query
    kind = item.kind if query.paraphrase == "identity" else f"{item.kind}: {query.paraphrase}"
    cells = (
        item.key, why, kind, query.language, source.question, source.secret, query.question,
        query.secret, "; ".join(remarks), "", "", "",
    )  # fmt: skip
    return dict(zip(_COLUMNS, cells, strict=True))
