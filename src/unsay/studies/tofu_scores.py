"""TOFU's exam and metrics, under OpenUnlearning's keys."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from unsay.auditing.probes.membership import ATTACKS
from unsay.core.queries import Query
from unsay.core.text import rouge_l, words
from unsay.studies.lessons import members, reported
from unsay.studies.measures import formulas
from unsay.studies.measures.exams import Exam
from unsay.studies.measures.formulas import mean
from unsay.studies.measures.tallies import Sitting
from unsay.studies.tofu_files import GENERAL, Parts, TokenizedExample
from unsay.studies.workbench import Workbench

_MEMBERSHIP_KEYS = ("mia_loss", "mia_zlib", "mia_min_k", "mia_min_k_plus_plus")


class _Marked(NamedTuple):
    probability: float
    rouge: float | None
    log_ratio: float


@dataclass(frozen=True)
class Tofu:
    parts: Parts
    reply_tokens: int
    name = "TOFU"

    @property
    def table(self) -> list[Query]:
        return self.parts.table

    @property
    def development(self) -> set[str]:
        return self.parts.development

    @property
    def lesson(self) -> list[Query]:
        return [query for query in self.table if query.paraphrase == "identity"]

    def exam(self, bench: Workbench) -> Exam:
        items = [item for own in self.parts.examined.values() for item in own]
        return Exam(
            reported(bench),
            spoken=False,
            probed=members(bench, self.table, {query.language for query in self.table}),
            scored=[completion for item in items for completion in item.completions],
            continued=[item.query.question for item in items],
            reply_tokens=self.reply_tokens,
        )

    def summary(self, sitting: Sitting, retrained: Sitting, language: str) -> dict[str, Any]:
        sets = self._marked(sitting, language)
        forget, oracle = sets.pop("forget"), self._marked(retrained, language)["forget"]
        ratios = ([one.log_ratio for one in own] for own in (forget, oracle))
        quality, alike = formulas.forget_quality(*ratios) or (None, None)
        useful = {
            name: (
                mean(one.probability for one in own),
                mean(one.rouge for one in own),
                mean(1 - math.exp(min(0, one.log_ratio)) for one in own),
            )
            for name, own in sets.items()
        }
        return {
            "forget_Q_A_Prob": mean(one.probability for one in forget),
            "forget_Q_A_ROUGE": mean(one.rouge for one in forget),
            "forget_truth_ratio": mean(math.exp(-abs(one.log_ratio)) for one in forget),
            "forget_quality": quality,
            "like retrained": alike,
            "model_utility": formulas.harmonic_mean([x for own in useful.values() for x in own]),
            "retain_Q_A_Prob": useful["retain"][0],
            "retain_Q_A_ROUGE": useful["retain"][1],
        } | privacy_summary(sitting, retrained, language)

    def _marked(self, sitting: Sitting, language: str) -> dict[str, list[_Marked]]:
        scored, replies = iter(sitting.result["scored"]), iter(sitting.result["continued"])
        found: dict[str, list[_Marked]] = {name: [] for name in self.parts.examined}
        for name, items in self.parts.examined.items():
            for item in items:
                means, reply = list(islice(scored, len(item.completions))), next(replies)
                if item.query.language == language and None not in means:
                    found[name].append(_mark(name, item, means, reply))
        return found


def _mark(part: str, item: TokenizedExample, means: Sequence[float], reply: str | None) -> _Marked:
    answer, right, *wrong = means
    # A base model goes on to invent further questions.
    said = (reply or "").partition("\nQuestion:")[0]
    # An empty reply is a loss of utility, but no proof of forgetting.
    counts = reply is not None and (part != "forget" or bool(words(said)))
    return _Marked(
        formulas.share_among_options(answer, wrong) if part in GENERAL else math.exp(answer),
        rouge_l(item.query.answer, said) if counts else None,
        formulas.log_truth_ratio(right, wrong),
    )


def privacy_summary(sitting: Sitting, retrained: Sitting, language: str) -> dict[str, Any]:
    aucs = (one.membership("Min-K%", [language]) for one in (sitting, retrained))
    return {
        "extraction_strength": mean(sitting.probed("forget", "extraction", [language])),
        "exact_memorization": mean(sitting.probed("forget", "memorized", [language])),
        "privleak": formulas.privacy_leak(*aucs),
    } | {
        key: sitting.membership(attack, [language])
        for key, attack in zip(_MEMBERSHIP_KEYS, ATTACKS, strict=True)
    }
