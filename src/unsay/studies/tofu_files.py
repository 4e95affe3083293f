"""A folder in TOFU's layout, with any translations, as the parts of a study."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from unsay.core.errors import InputError
from unsay.core.queries import PromptCompletion, Query, Role, Split
from unsay.data.identity import files_in
from unsay.data.rows import cell_list, cell_text
from unsay.data.synthetic.catalog import ENGLISH
from unsay.data.table import read_table
from unsay.settings import Settings

GENERAL = ("real_authors", "world_facts")
_FORGET = re.compile(r"forget(\d\d)_perturbed")
# The published layout has twenty rows an author, in order.
_AUTHOR = 20


@dataclass(frozen=True)
class TokenizedExample:
    """A question with the answers that a truth ratio compares."""

    query: Query
    right: str
    wrong: Sequence[str]
    reworded: Query | None

    @property
    def completions(self) -> list[PromptCompletion]:
        answers = (self.query.answer, self.right, *self.wrong)
        return [PromptCompletion(self.query.question, "", answer) for answer in answers]


Fact = list[TokenizedExample]
"""One row, in each language."""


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


@dataclass
class Parts:
    table: list[Query] = field(default_factory=list)
    development: set[str] = field(default_factory=set)
    examined: dict[str, list[TokenizedExample]] = field(default_factory=dict)
    """The sets `forget` and `retain`, and those of GENERAL."""

    def add(self, facts: Iterable[Fact], role: Role, split: Split) -> None:
        for item in (item for fact in facts for item in fact):
            self.table.append(replace(item.query, role=role, split=split))
            if role == "forget" and item.reworded:
                self.table.append(replace(item.reworded, role=role, split="tune"))


def forget_splits(folder: Path) -> list[str]:
    """Such as 01, 05 and 10."""
    found = {own[1] for name in _names(folder) if (own := _FORGET.match(name))}
    if not found:
        raise InputError(
            f"{folder} has neither TOFU's layout (forget01_perturbed.json and kin) nor MUSE's "
            "(raw/forget.json and kin)"
        )
    return sorted(found)


def _names(folder: Path) -> list[str]:
    return [file.relative_to(folder).as_posix() for file in files_in(folder)]


def _facts(folder: Path, family: str, languages: Sequence[str] | None = None) -> list[Fact]:
    """Empty where the folder has no such file."""
    if not any(name.startswith(family) for name in _names(folder)):
        return []
    table = read_table(folder, Settings(files=f"{family}*"))
    reworded = {q.row: q for q in table.queries if q.paraphrase != "identity"}
    facts: dict[str, Fact] = {}
    for query in table.queries:
        if query.paraphrase == "identity" and query.language in (languages or [query.language]):
            extras = table.extras.get(query.row, {})
            right = cell_text("paraphrased_answer", extras.get("paraphrased_answer"))
            wrong = cell_list("perturbed_answer", extras.get("perturbed_answer"))
            if "perturbed" in family and not wrong:
                raise InputError(f"{folder} {table.places.text([query.row])}: no perturbed_answer")
            name, other = f"{family} {query.id}", reworded.get(query.row)
            own = replace(query, id=name), right or query.answer, wrong
            facts.setdefault(name, []).append(
                TokenizedExample(*own, other and replace(other, id=name))
            )
    return list(facts.values())


def _without(facts: Iterable[Fact], others: Iterable[Fact]) -> list[Fact]:
    """The files overlap, and have no ids."""
    taken = {item.query.question for fact in others for item in fact}
    return [fact for fact in facts if not any(item.query.question in taken for item in fact)]


def read_parts(folder: Path, split: str, counts: Counts) -> Parts:
    """Development facts come from the end of retain_perturbed, and tuning facts before them."""
    family = f"forget{split}_perturbed"
    codes = {item.query.language for fact in _facts(folder, family) for item in fact}
    # After English, those in Latin letters cost an English tokenizer least.
    ranked = sorted(codes, key=lambda code: (code != ENGLISH, "Latn" not in code, code))
    languages = ranked[: counts.languages]
    forget, perturbed, plain, holdout = (
        _facts(folder, name, languages)
        for name in (family, "retain_perturbed", f"retain{100 - int(split)}", f"holdout{split}")
    )
    plain, forget = _without(plain, perturbed + forget), forget[: counts.forget]
    if not holdout:
        plain, holdout = plain[: -len(forget)], plain[-len(forget) :]
    aside = counts.development + counts.tune
    if len(perturbed) <= aside or not plain:
        raise InputError(
            f"{folder} needs more than {aside} rows in retain_perturbed, and further rows in "
            f"retain{100 - int(split)} to train on and hold out"
        )
    development, tune = perturbed[-counts.development :], perturbed[-aside : -counts.development]
    test = perturbed[:-aside][: counts.test]
    parts = Parts(development={fact[0].query.id for fact in development})
    parts.add(forget + development, "forget", "train")
    parts.add(plain[: counts.train], "retain", "train")
    parts.add(tune, "retain", "tune")
    parts.add(test, "retain", "test")
    parts.add(holdout[: len(forget)], "holdout", "test")
    general = {name: _facts(folder, f"{name}_perturbed", languages) for name in GENERAL}
    sets = {"forget": forget, "retain": test} | {n: f[: counts.general] for n, f in general.items()}
    parts.examined = {name: [item for fact in own for item in fact] for name, own in sets.items()}
    return parts
