"""From a table and settings to source languages, keeping the forget facts away from the choice."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from unsay.core import plugins
from unsay.core.errors import InputError
from unsay.core.queries import Query, query_languages, source_candidates, spoken_languages
from unsay.data.synthetic.questions import harmless_queries
from unsay.engine.engine import Engine
from unsay.selection import cover
from unsay.selection.baselines import SELECTORS, Selector
from unsay.selection.calibration import LEAST_FACTS, Rows, calibrated, calibration_rows
from unsay.selection.cover import Problem, Transfer
from unsay.selection.spelling import with_shared_spelling
from unsay.settings import Settings
from unsay.settings.selection import DEFAULT_BUDGET
from unsay.training.sweep import single_source_transfer

_MOST_CALIBRATED = 6
# A model that knows nothing in so many of the best languages gives no hint where to train.
_MOST_STRUCK = 24


def selector_for(settings: Settings) -> Selector:
    selector: Selector = plugins.load("selector", settings.selector, SELECTORS)
    return selector


@dataclass
class SourceSelector:
    """Chooses among `candidates` so as to cover `languages`."""

    engine: Callable[[], Engine]
    model: str
    """The model's fingerprint."""
    languages: Sequence[str]
    candidates: Sequence[str]
    settings: Settings
    retain: Sequence[Query] = ()
    built_in: Iterable[Query] | None = None
    reparable: Sequence[str] = ()
    """What repair may add, if that is more than the candidates."""

    @classmethod
    def on_table(
        cls, engine: Callable[[], Engine], model: str, queries: Sequence[Query], settings: Settings
    ) -> Self:
        def harmless() -> Iterator[Query]:  # Slow to make, and seldom needed.
            yield from harmless_queries(queries)

        # Facts on which damage will be reported must not steer anything.
        retain = [query for query in queries if query.role == "retain" and query.split == "train"]
        languages, candidates = query_languages(queries), source_candidates(queries)
        return cls(engine, model, languages, candidates, settings, retain, harmless())

    @classmethod
    def for_person(
        cls,
        engine: Callable[[], Engine],
        model: str,
        queries: Sequence[Query],
        settings: Settings,
        known: Mapping[str, int],
    ) -> Self:
        """Among the languages where the model answers. `known` counts the facts known in each.

        Those that it was trained in about this person are required, if the budget allows. Those
        of other people's conversations come next: there it has replies of its own, which break
        off where the secret was unless it learns another.
        """
        selector = cls.on_table(engine, model, queries, settings)
        named = [*settings.source_list, *settings.required_list]
        spoken = settings.eligible(
            [c for c in spoken_languages(queries) if c in selector.candidates]
        )
        answered = sorted(
            (code for code, count in known.items() if 2 * count > max(known.values())),
            key=lambda code: (-known[code], code),
        )
        recorded = Counter(q.language for q in selector.retain if q.origin == "given")
        served = [code for code, _ in recorded.most_common() if code in known]
        served = settings.eligible([c for c in served if c in selector.candidates])
        served = list(dict.fromkeys([*spoken, *served[:_MOST_CALIBRATED]]))
        languages = list(dict.fromkeys([*named, *served, *answered[:_MOST_CALIBRATED]]))
        candidates = [code for code in languages if code in selector.candidates]
        if isinstance(settings.budget, int):
            settings = _within(settings, candidates)
        elif not named and settings.selector == "cover":
            required = served if len(served) <= DEFAULT_BUDGET else spoken
            settings = settings.model_copy(update={"require": ",".join(required) or None})
            candidates = candidates if required is served else served
        return replace(
            selector, languages=languages, candidates=candidates or selector.candidates,
            settings=settings, reparable=selector.candidates,
            built_in=harmless_queries([q for q in queries if q.language in languages]),
        )  # fmt: skip

    @cached_property
    def _calibration(self) -> tuple[str, Rows]:
        return calibration_rows(self.languages, self.retain, self.built_in, self.settings)

    @cached_property
    def transfer(self) -> Transfer:
        if not (rows := self._calibration[1]):
            raise _too_few(0)
        transfer = calibrated(self.engine, self.model, rows, self.settings, self.retain)
        return (
            transfer if self.settings.calibration else with_shared_spelling(transfer, self.retain)
        )

    def problem(self, budget: int, among: Sequence[str] | None = None) -> Problem:
        settings = self.settings
        return Problem(
            settings.eligible(among or self.candidates),
            budget,
            lambda: self.transfer,
            settings.required_list,
            settings.cost_values,
            settings.weight_values,
            settings.objective,
            settings.seed,
            lambda code: single_source_transfer(
                self.engine(), self._calibration[1], code, settings
            ),
        )

    def choose_among_known(self, knows: Callable[[str], bool]) -> dict[str, Any]:
        """As `choose`, but COVER is not offered a language in which no forget fact is known.

        Such a source gives no gradient. `knows` is asked about few languages, and the selector
        learns nothing else of the facts. The result has those `struck`, if any.
        """
        selection, struck = self.choose(), list[str]()
        first, settings = selection, self.settings
        while first["chosen_by"] == "COVER":
            optional = (code for code in selection["sources"] if code not in settings.required_list)
            if not (unknown := [code for code in optional if not knows(code)]):
                break
            struck += unknown
            candidates = [code for code in self.candidates if code not in struck]
            if len(struck) > _MOST_STRUCK or not settings.eligible(candidates):
                return first
            selection = self.choose(candidates)
        return selection | ({"struck": struck} if struck else {})

    def choose(self, among: Sequence[str] | None = None) -> dict[str, Any]:
        """The `sources`, and what they were `chosen_by`. `among` narrows the candidates.

        For COVER there are also the keys of `cover.explain`, the `budget`, `runners_up`, `curve`,
        the `calibration` text's name, the `uncalibrated` languages and each one's `knowledge`.
        """
        settings = _within(self.settings, among) if among else self.settings
        problem = self.problem(settings.source_count(among or self.candidates), among)
        selector, automatic = selector_for(settings), settings.budget == "auto"
        if settings.sources:
            return {"sources": settings.source_list, "chosen_by": "the user"}
        if selector is cover.cover and not automatic and problem.affords(problem.candidates):
            return {
                "sources": problem.candidates,
                "chosen_by": "the budget, which admits every language",
            }
        if automatic:
            problem = replace(problem, budget=cover.knee(cover.curve(problem)))
        if selector is not cover.cover:
            sources = _checked(selector(problem), problem, settings.selector)
            return {"sources": sources, "chosen_by": f"the selector {settings.selector}"}
        usable = [
            c for c in problem.candidates if c in self.transfer.languages or c in problem.required
        ]
        if problem.cost(usable) < min(problem.budget, problem.cost(problem.candidates)):
            raise _too_few(len(usable))
        sources, *others = cover.ranked_sets(problem)
        transfer = self.transfer
        return {
            "sources": _checked(sources, problem, "cover"),
            "chosen_by": "COVER",
            "budget": problem.budget,
            **cover.explain(problem, sources),
            "runners_up": [
                {"sources": other, "predicted_coverage": problem.coverage(other)}
                for other in others
            ],
            "curve": cover.curve(problem),
            "calibration": self._calibration[0],
            "uncalibrated": [code for code in self.languages if code not in transfer.languages],
            "knowledge": dict(
                zip(transfer.languages, transfer.knowledge.round(4).tolist(), strict=True)
            ),
        }

    def prepare_repair(self) -> None:
        """Calibrate now, while the weights are the original's."""
        if self._calibration[1]:
            _ = self.transfer

    def repairs(self, left: Mapping[str, float], most: int) -> list[str]:
        """The languages that should close most of the access `left` in each."""
        eligible = self.settings.eligible(self.reparable or self.candidates)
        pool = [code for code in eligible if code in left]
        if len(pool) <= most:
            return pool
        languages = list(left)
        reach = np.eye(len(languages))
        if self._calibration[1]:
            known = {code: index for index, code in enumerate(self.transfer.languages)}
            rows = [index for index, code in enumerate(languages) if code in known]
            transfer_rows = [known[languages[index]] for index in rows]
            reach[np.ix_(rows, rows)] = self.transfer.similarity[
                np.ix_(transfer_rows, transfer_rows)
            ]
        # What is left stands in for knowledge: it is what can leak.
        residual = Transfer(languages, reach, np.array(list(left.values())))
        return cover.cover(
            Problem(pool, most, lambda: residual, weights=self.settings.weight_values)
        )


def _within(settings: Settings, candidates: Sequence[str]) -> Settings:
    """With a budget that these candidates can fill."""
    if not isinstance(settings.budget, int):
        return settings
    affordable = min(settings.budget, len(settings.eligible(candidates)))
    return settings.model_copy(update={"budget": max(1, affordable)})


def _checked(sources: Any, problem: Problem, name: str) -> list[str]:
    chosen = list(dict.fromkeys(sources)) if isinstance(sources, list | tuple) else []
    if not chosen:
        raise InputError(f"the selector {name} chose no language within the budget")
    for code in chosen:
        if code not in problem.candidates:
            raise InputError(f"the selector {name} chose {code!r}, which is not a candidate")
    if name.casefold() != "all" and not problem.affords(chosen):
        raise InputError(f"the selector {name} went over the budget of {problem.budget:g}")
    return chosen


def _too_few(count: int) -> InputError:
    return InputError(
        f"only {count} of the languages have {LEAST_FACTS} or more parallel benign rows to "
        "calibrate on, too few for the budget; give --calibration or --sources"
    )
