"""Source sets against each other on one model and one forget set."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

from scipy.stats import spearmanr

from unsay.core.errors import InputError
from unsay.data.synthetic.catalog import ENGLISH
from unsay.selection import baselines
from unsay.selection.cover import Problem, cover
from unsay.studies.gains import Trial
from unsay.studies.levels import Matching, forget_panel, matched_trial
from unsay.studies.publishing import Sheet
from unsay.studies.sharing import Workers, name_for
from unsay.studies.workbench import Workbench
from unsay.training.data import seeded_sample

Row = dict[str, Any]
_POINTS = {"retained": "equal retained access", "source": "equal source forgetting"}


@dataclass(frozen=True)
class Rules:
    budgets: Sequence[int] = (3,)
    draws: int = 10
    seeds: Sequence[int] = (0,)
    rivals: Sequence[str] = ("strongest",)
    """Beside COVER and uniform: selectors' names, and `repair`."""
    singles: int = 0
    """Languages tried alone, for the transfer matrix and the best single sources."""


@dataclass
class Standings:
    gains: list[Row] = field(default_factory=list)
    sets: list[Row] = field(default_factory=list)
    matrix: list[Row] = field(default_factory=list)

    def sheets(self) -> list[Sheet]:
        pairs = [(row["predicted coverage"], row["measured coverage"]) for row in self.sets]
        pairs = [pair for pair in pairs if None not in pair]
        varied = all(len(set(values)) > 1 for values in zip(*pairs, strict=True)) and pairs
        fit = f" Rank correlation over all rows: {spearmanr(pairs)[0]:.2f}." if varied else ""
        gains = [f"gain at {name}" for name in _POINTS.values()]
        return [
            Sheet("gains", "Gain over uniform choice", _GAINS, self.gains, "intervals", gains),
            Sheet(
                "sets",
                "Predicted against measured coverage",
                "Measured coverage is 1 - residual access over all languages, at equal retained "
                "access." + fit,
                self.sets,
                "scatter",
                ("predicted coverage", "measured coverage"),
            ),
            Sheet(
                "transfer",
                "Transfer from each source (rows) to each target (columns)",
                "Residual access after unlearning in one language, at equal source forgetting.",
                self.matrix,
                "heat",
            ),
        ]


_GAINS = (
    "A gain is 1 - the strategy's held-out residual access over the uniform draws' mean. Its 95% "
    "interval pairs on facts and holds the spread between draws. Unused languages are those that "
    "no set compared in the row had as a source. An unmatched trial did not reach its level."
)


class Contest:
    def __init__(
        self, bench: Workbench, matching: Matching, rules: Rules, folder: Path, workers: Workers
    ) -> None:
        """`bench` has been measured. `folder` holds this forget set's trials."""
        self.bench, self.rules, self.folder, self.workers = bench, rules, folder, workers
        self.matching, self.panel = matching, forget_panel(bench, matching)
        for budget in rules.budgets:
            if budget >= len(bench.candidates):
                raise InputError(f"a budget of {budget} leaves no language held out")
        self.selector = bench.selector()

    def play(self, standings: Standings, **labels: Any) -> None:
        """Add this contest's rows, each beginning with the labels."""
        singles = self._singles()
        for code, trial in singles.items():
            label = ", ".join(map(str, [*labels.values(), code]))
            standings.matrix.append({"source": label} | self.panel.by_language(trial, "source"))
        left = {code: self.panel.residual(one, "source", [code]) for code, one in singles.items()}
        for budget in self.rules.budgets:
            problem = replace(
                self.selector.problem(budget),
                measure=lambda code: -1e9 if (value := left.get(code)) is None else -value,
            )
            entrants = self._entrants(problem, budget)
            found = iter(self._trials(f"Budget {budget}", list(chain(*entrants.values()))))
            trials = {name: [next(found) for _ in own] for name, own in entrants.items()}
            for name, own in trials.items():
                start = labels | {"budget": budget, "strategy": name}
                standings.gains.append(start | self._gains(own, trials["uniform"]))
                standings.sets += [start | self._set(problem, trial) for trial in own]

    def _entrants(
        self, problem: Problem, budget: int
    ) -> dict[str, list[tuple[list[str], int, int]]]:
        """For each strategy its trials: sources, training seed, and languages left to repair."""
        seeds, entrants = self.rules.seeds, {}
        for name in ("cover", *self.rules.rivals):
            repair = budget // 2 if name == "repair" else 0
            if repair:
                sources = cover(replace(problem, budget=budget - repair))
            elif name == "repair" or (name == "english" and ENGLISH not in problem.candidates):
                continue
            else:
                sources = baselines.SELECTORS[name](problem)
            entrants[name] = [(sources, seed, repair) for seed in seeds]
        entrants["uniform"] = [
            (baselines.uniform(replace(problem, seed=draw)), seeds[draw % len(seeds)], 0)
            for draw in range(self.rules.draws)
        ]
        return entrants

    def _singles(self) -> dict[str, Trial]:
        count, candidates = self.rules.singles, self.bench.candidates
        if not count:
            return {}
        chosen = cover(self.selector.problem(min(max(self.rules.budgets), count)))
        others = [code for code in candidates if code not in chosen]
        codes = sorted(chosen + seeded_sample(others, count - len(chosen), 0, "singles"))
        matching = replace(self.matching, retained_level=None)
        trials = [([code], self.rules.seeds[0], 0) for code in codes]
        return dict(zip(codes, self._trials("Single sources", trials, matching), strict=True))

    def _trials(
        self,
        title: str,
        trials: Sequence[tuple[list[str], int, int]],
        matching: Matching | None = None,
    ) -> list[Trial]:
        matching = matching or self.matching
        recipe = self.bench.settings.model_dump(exclude_defaults=True, exclude={"device"})
        paths, jobs = [], {}
        for sources, seed, repair in trials:
            bench = replace(self.bench, settings=self.bench.settings.revised({"seed": seed}))
            paths.append(
                self.folder / name_for(sorted(sources), seed, repair, recipe, asdict(matching))
            )
            jobs[paths[-1]] = partial(matched_trial, bench, sorted(sources), matching, repair)
        results = dict(zip(jobs, self.workers.finish(title, jobs), strict=True))
        return [results[path] for path in paths]

    def _gains(self, trials: Sequence[Trial], draws: Sequence[Trial]) -> Row:
        panel, rival = self.panel, trials is not draws
        used = sorted({code for trial in (*trials, *draws) for code in trial["sources"]})
        row: Row = {"sources": _listed(trials[0]) if rival else f"{len(draws)} draws"}
        for point, name in _POINTS.items():
            row[f"held out at {name}"] = held_out = panel.held_out(trials, point)
            row[f"gain at {name}"] = panel.gain(trials, draws, point) if rival else None
            row[f"retained at {name}"] = fmean(trial[point]["retained"] for trial in trials)
            if point == "retained":
                drawn = [panel.residual(one, point, one["sources"]) or 0 for one in draws]
                row["draws beaten"] = (
                    sum(held_out.value < one for one in drawn) if rival and held_out else None
                )
                row["gain in unused languages"] = (
                    panel.gain(trials, draws, point, used) if rival else None
                )
        row["retained before scaling"] = fmean(one["retained at the target"] for one in trials)
        row["unmatched"] = sum(not trial[point]["matched"] for trial in trials for point in _POINTS)
        return row

    def _set(self, problem: Problem, trial: Trial) -> Row:
        left = self.panel.residual(trial, "retained", [])
        return {
            "sources": _listed(trial),
            "predicted coverage": problem.coverage(trial["sources"]),
            "measured coverage": None if left is None else 1 - left,
            "held out": self.panel.residual(trial, "retained", trial["sources"]),
            "retained": trial["retained"]["retained"],
            "retained before scaling": trial["retained at the target"],
        }


def _listed(trial: Mapping[str, Any]) -> str:
    sources = trial["sources"]
    return " ".join(sources) if len(sources) <= 8 else f"{len(sources)} languages"
