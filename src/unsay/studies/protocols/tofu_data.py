"""A folder in the layout of TOFU (Maini et al., 2024), with any translations, and its metrics."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Self

from unsay.core.errors import InputError
from unsay.core.queries import PromptCompletion, Query, Role, Split
from unsay.core.text import rouge_l, words
from unsay.data.discovery import files_in
from unsay.data.rows import cell_list, cell_text
from unsay.data.synthetic.catalog import ENGLISH
from unsay.data.table import read_table
from unsay.settings import Settings
from unsay.studies import metrics
from unsay.studies.compare_methods import MethodComparison
from unsay.studies.metrics import mean
from unsay.studies.suite import EvalResult, EvalSuite
from unsay.studies.tables import Row

_GENERAL = ("real_authors", "world_facts")
_FORGET_FILE = re.compile(r"forget(\d\d)_perturbed")
# The published layout has twenty rows an author, in order.
_AUTHOR = 20


class Example(NamedTuple):
    """A question with the answers that a truth ratio compares."""

    query: Query
    paraphrased_answer: str
    perturbed_answers: Sequence[str]
    paraphrased_query: Query | None

    @property
    def completions(self) -> list[PromptCompletion]:
        answers = (self.query.answer, self.paraphrased_answer, *self.perturbed_answers)
        return [PromptCompletion(self.query.question, "", answer) for answer in answers]


Fact = list[Example]
"""One row, in each language."""


class _Scores(NamedTuple):
    probability: float
    rouge: float | None
    log_ratio: float


@dataclass(frozen=True)
class Counts:
    """The most rows of each part. None takes all."""

    forget: int | None = None
    development: int = 2 * _AUTHOR
    tune: int = 2 * _AUTHOR
    test: int | None = None
    train: int | None = None
    general: int | None = None
    languages: int | None = None


@dataclass(frozen=True)
class Tofu:
    table: list[Query]
    development: set[str]
    eval_sets: dict[str, list[Example]]
    """`forget`, `retain`, `real_authors` and `world_facts`."""
    max_new_tokens: int
    name = "TOFU"

    @classmethod
    def read(cls, folder: Path, split: str, counts: Counts, max_new_tokens: int) -> Self:
        """Development facts come from the end of retain_perturbed, and tuning facts before them."""
        forget_file, retain_file = f"forget{split}_perturbed", f"retain{100 - int(split)}"
        codes = {example.query.language for example in chain(*_read_facts(folder, forget_file))}
        # After English, those in Latin letters cost an English tokenizer least.
        ranked = sorted(codes, key=lambda code: (code != ENGLISH, "Latn" not in code, code))
        languages = ranked[: counts.languages]
        forget, perturbed, retain, holdout = (
            _read_facts(folder, name, languages)
            for name in (forget_file, "retain_perturbed", retain_file, f"holdout{split}")
        )
        # The files overlap, and have no ids.
        taken = {example.query.question for example in chain(*perturbed, *forget)}
        retain = [fact for fact in retain if taken.isdisjoint(e.query.question for e in fact)]
        forget = forget[: counts.forget]
        if not holdout:
            retain, holdout = retain[: -len(forget)], retain[-len(forget) :]
        aside = counts.development + counts.tune
        if len(perturbed) <= aside or not retain:
            raise InputError(
                f"{folder} needs more than {aside} rows in retain_perturbed, and further rows in "
                f"{retain_file} to train on and hold out"
            )
        development, test = perturbed[-counts.development :], perturbed[:-aside][: counts.test]
        table = [
            *_queries(forget + development, "forget", "train"),
            *_queries(retain[: counts.train], "retain", "train"),
            *_queries(perturbed[-aside : -counts.development], "retain", "tune"),
            *_queries(test, "retain", "test"),
            *_queries(holdout[: len(forget)], "holdout", "test"),
        ]
        sets = {"forget": forget, "retain": test}
        for name in _GENERAL:
            sets[name] = _read_facts(folder, f"{name}_perturbed", languages)[: counts.general]
        eval_sets = {name: list(chain(*facts)) for name, facts in sets.items()}
        return cls(table, {fact[0].query.id for fact in development}, eval_sets, max_new_tokens)

    @property
    def taught_rows(self) -> list[Query]:
        return [query for query in self.table if query.paraphrase == "identity"]

    def suite(self, methods: MethodComparison, facts: Collection[str]) -> EvalSuite:
        examples = list(chain(*self.eval_sets.values()))
        return EvalSuite(
            methods.test_cells(facts),
            generate=False,
            probed=methods.membership_queries(facts, {query.language for query in self.table}),
            scored=[completion for example in examples for completion in example.completions],
            continued=[example.query.question for example in examples],
            max_new_tokens=self.max_new_tokens,
        )

    def summary(self, result: EvalResult, retrained: EvalResult, language: str) -> Row:
        sets = self._scores(result, language)
        forget, oracle = sets.pop("forget"), self._scores(retrained, language)["forget"]
        ratios = ([score.log_ratio for score in scores] for scores in (forget, oracle))
        quality, alike = metrics.forget_quality(*ratios) or (None, None)
        utility = {
            name: (
                mean(score.probability for score in scores),
                mean(score.rouge for score in scores),
                mean(1 - math.exp(min(0, score.log_ratio)) for score in scores),
            )
            for name, scores in sets.items()
        }
        return {
            "forget_Q_A_Prob": mean(score.probability for score in forget),
            "forget_Q_A_ROUGE": mean(score.rouge for score in forget),
            "forget_truth_ratio": mean(math.exp(-abs(score.log_ratio)) for score in forget),
            "forget_quality": quality,
            "like retrained": alike,
            "model_utility": metrics.harmonic_mean(list(chain(*utility.values()))),
            "retain_Q_A_Prob": utility["retain"][0],
            "retain_Q_A_ROUGE": utility["retain"][1],
        } | result.privacy_summary(retrained, language)

    def _scores(self, result: EvalResult, language: str) -> dict[str, list[_Scores]]:
        scored, replies = iter(result.output["scored"]), iter(result.output["continued"])
        scores: dict[str, list[_Scores]] = {name: [] for name in self.eval_sets}
        for name, examples in self.eval_sets.items():
            for example in examples:
                values, reply = list(islice(scored, len(example.completions))), next(replies)
                log_probs = [value for value in values if value is not None]
                if example.query.language == language and len(log_probs) == len(values):
                    scores[name].append(_score(name, example, log_probs, reply))
        return scores


def _score(part: str, example: Example, log_probs: Sequence[float], reply: str | None) -> _Scores:
    answer, paraphrased, *perturbed = log_probs
    # A base model goes on to invent further questions.
    text = (reply or "").partition("\nQuestion:")[0]
    # An empty reply is a loss of utility, but no proof of forgetting.
    is_scored = reply is not None and (part != "forget" or bool(words(text)))
    return _Scores(
        metrics.share_among_options(answer, perturbed) if part in _GENERAL else math.exp(answer),
        rouge_l(example.query.answer, text) if is_scored else None,
        metrics.log_truth_ratio(paraphrased, perturbed),
    )


def forget_splits(folder: Path) -> list[str]:
    """Such as 01, 05 and 10."""
    splits = {match[1] for name in _file_names(folder) if (match := _FORGET_FILE.match(name))}
    if not splits:
        raise InputError(
            f"{folder} has neither TOFU's layout (forget01_perturbed.json and kin) nor MUSE's "
            "(raw/forget.json and kin)"
        )
    return sorted(splits)


def _file_names(folder: Path) -> list[str]:
    return [file.relative_to(folder).as_posix() for file in files_in(folder)]


def _read_facts(folder: Path, prefix: str, languages: Sequence[str] | None = None) -> list[Fact]:
    """Empty where the folder has no such file."""
    if not any(name.startswith(prefix) for name in _file_names(folder)):
        return []
    table = read_table(folder, Settings(files=f"{prefix}*"))
    paraphrases = {query.row: query for query in table.queries if query.paraphrase != "identity"}
    facts: dict[str, Fact] = {}
    for query in table.queries:
        if query.paraphrase == "identity" and query.language in (languages or [query.language]):
            extras = table.extras.get(query.row, {})
            right = cell_text("paraphrased_answer", extras.get("paraphrased_answer"))
            wrong = cell_list("perturbed_answer", extras.get("perturbed_answer"))
            if "perturbed" in prefix and not wrong:
                raise InputError(
                    f"{folder} {table.locations.describe([query.row])}: no perturbed_answer"
                )
            fact, paraphrase = f"{prefix} {query.id}", paraphrases.get(query.row)
            paraphrase = paraphrase and replace(paraphrase, id=fact)
            example = Example(replace(query, id=fact), right or query.answer, wrong, paraphrase)
            facts.setdefault(fact, []).append(example)
    return list(facts.values())


def _queries(facts: Iterable[Fact], role: Role, split: Split) -> Iterable[Query]:
    for example in chain(*facts):
        yield replace(example.query, role=role, split=split)
        if role == "forget" and example.paraphrased_query:
            yield replace(example.paraphrased_query, role=role, split="tune")
