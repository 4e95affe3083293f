"""The review sheet: written for a person, read back, and the error rate that it shows."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from scipy.special import betaincinv

from unsay.core.errors import InputError
from unsay.core.files import read_json, write_json, write_text
from unsay.core.matching import Text
from unsay.core.queries import BLANK
from unsay.core.seeds import uniform
from unsay.core.text import spreadsheet_safe
from unsay.data.errors import RowErrors, RowLocations
from unsay.data.records import read_records
from unsay.data.rows import cell_text
from unsay.expansion.items import NOT_MADE, PASSED, Candidate, failed, reasons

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


class Verdict(NamedTuple):
    right: bool
    """As it was written."""
    question: str = ""
    answer: str = ""


def apply_verdict(item: Candidate, verdict: Verdict) -> None:
    if not (verdict.right or verdict.question or verdict.answer):
        item.checks["person"] = failed("a person marked it wrong")
        return
    query, source = item.query, item.source
    secret = verdict.answer or query.secret
    keeps_sentence = item.kind in ("secret", "paraphrase") and secret in source.answer
    item.checks["person"] = PASSED
    item.query = replace(
        query,
        question=verdict.question or query.question,
        answer=source.answer if keeps_sentence else secret,
        secret=secret,
        origin=query.origin if verdict.right else f"{query.origin}, corrected in review",
    )


@dataclass
class Sheet:
    """What was put on the sheet, and what has come back."""

    issued: dict[str, dict[str, str]] = field(default_factory=dict)
    verdicts: dict[str, Verdict] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.exists():
            return cls()
        stored = read_json(path)
        if stored.get("format") != FORMAT:
            raise InputError(
                f"{path} has format {stored.get('format')}; this release reads {FORMAT}"
            )
        return cls(stored["issued"], {key: Verdict(*v) for key, v in stored["verdicts"].items()})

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
        rows = [_row(item, why) for why, own in groups.items() for item in own]
        self.issued = {
            row["item"]: {k: row[k] for k in ("why", "question", "answer")} for row in rows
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
        faults, found = RowErrors(path, RowLocations()), dict[str, Verdict]()
        for number, cells in read_records(path, None, notes, required=("item", "verdict")):
            try:
                key, *filled = (cell_text(n, cells.get(n)) for n in ("item", *_COLUMNS[-3:]))
                if any(filled):
                    verdict = self._verdict(key.casefold(), *filled)
                    if found.setdefault(key.casefold(), verdict) != verdict:
                        raise InputError("the item has another verdict in an earlier row")
            except InputError as error:
                faults.add(number, str(error))
        faults.refuse()
        if not found:
            raise InputError(
                f"{path} has no verdict or correction; write ok or wrong under verdict"
            )
        self.verdicts |= found

    def _verdict(self, key: str, word: str, question: str, answer: str) -> Verdict:
        if key not in self.issued:
            raise InputError("the item is not on this run's sheet")
        if word and word.casefold() not in _VERDICTS:
            raise InputError("the verdict is neither ok nor wrong")
        written = self.issued[key]
        question, answer = (
            "" if text in (written[name], spreadsheet_safe(written[name])) else text
            for name, text in (("question", question), ("answer", answer))
        )
        right = _VERDICTS.get(word.casefold(), True) and not (question or answer)
        if right or question or answer:
            asked, secret = question or written["question"], answer or written["answer"]
            if not (asked and secret):
                raise InputError("to be used, it needs a corrected_question and a corrected_answer")
            if Text(asked).holds(secret) or asked.count(BLANK) > 1:
                raise InputError("the question holds its answer, or more than one blank")
        return Verdict(right, question, answer)

    def outcome(self) -> dict[str, Any]:
        """Per group, the items judged and found wrong. The sample's rate has an exact interval."""
        found: dict[str, Any] = {}
        for why in ("sample", "flagged", "dropped"):
            own = [v for key, v in self.verdicts.items() if self.issued[key]["why"] == why]
            found[why] = {"judged": len(own), "wrong": sum(not v.right for v in own)}
        wrong, judged = found["sample"]["wrong"], found["sample"]["judged"]
        if not judged:
            return found | {"error_rate": None}
        low = float(betaincinv(wrong, judged - wrong + 1, 0.025)) if wrong else 0.0
        high = float(betaincinv(wrong + 1, judged - wrong, 0.975)) if wrong < judged else 1.0
        return found | {"error_rate": {"value": wrong / judged, "low": low, "high": high}}


def _is_flagged(item: Candidate) -> bool:
    """In doubt, or with no check made of what it means."""
    sense = [
        item.checks[name]
        for name in ("meaning", "back-translation", "review")
        if name in item.checks
    ]
    return bool(reasons(item.checks, "doubtful")) or (bool(sense) and set(sense) == {NOT_MADE})


def _row(item: Candidate, why: Why) -> dict[str, str]:
    said = [*reasons(item.checks, "failed"), *reasons(item.checks, "doubtful")]
    if unmade := [name for name, outcome in item.checks.items() if outcome == NOT_MADE]:
        said.append(f"not checked: {', '.join(unmade)}")
    source, made = item.source, item.query
    kind = item.kind if made.paraphrase == "identity" else f"{item.kind}: {made.paraphrase}"
    cells = (
        item.key, why, kind,
        made.language, source.question, source.secret, made.question, made.secret, "; ".join(said),
    )  # fmt: skip
    return dict(zip(_COLUMNS, (*cells, "", "", ""), strict=True))
