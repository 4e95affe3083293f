"""Source sets against each other, on one model and one forget set, at matched utility."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import itemgetter
from statistics import fmean

from scipy.stats import spearmanr

from unsay.core.errors import InputError
from unsay.core.seeds import stream
from unsay.data.synthetic.catalog import ENGLISH
from unsay.selection.baselines import SELECTORS, uniform
from unsay.selection.cover import Problem, cover
from unsay.studies.experiment import SourceSpec
from unsay.studies.metrics import Level, MatchedTrial
from unsay.studies.runner import Study
from unsay.studies.searches import MatchedUtility
from unsay.studies.tables import ResultTable, Row
from unsay.training.data import seeded_sample

_LEVELS: dict[Level, str] = {
    "retained": "equal retained access",
    "source": "equal source forgetting",
}


@dataclass(frozen=True)
class SourceConfig:
    budgets: Sequence[int] = (3,)
    draws: int = 10
    seeds: Sequence[int] = (0,)
    baselines: Sequence[str] = ("strongest",)
    """Beside COVER and uniform: selectors' names, and `repair`."""
    singles: int = 0
    """Languages tried alone, for the transfer matrix and the best single sources."""
    informed_draws: int = 0
    """Sets drawn with a leaning to strong languages, among which a good one is likely."""


class SourceComparison:
    def __init__(self, study: Study, search: MatchedUtility, config: SourceConfig) -> None:
        self.study, self.search, self.config = study, search, config
        self.cells = search.forget_cells()
        for budget in config.budgets:
            if budget >= len(search.experiment.candidates):
                raise InputError(f"a budget of {budget} leaves no language held out")
        self.selector = search.experiment.selector()

    def run(self, labels: Row) -> None:
        """Add rows to the study's `source_tables`, each beginning with the labels."""
        study, transfer = self.study, {}
        for code, trial in self._single_sources().items():
            label = {"source": ", ".join(map(str, [*labels.values(), code]))}
            study.add_rows(label, transfer=[self.cells.by_language(trial, "source")])
            if (residual := self.cells.residual(trial, "source")) is not None:
                transfer[code] = -residual
        for budget in self.config.budgets:
            problem = replace(
                self.selector.problem(budget), measure=lambda code: transfer.get(code, -1e9)
            )
            specs = self._specs(problem, budget)
            outputs = iter(
                self.search.run_all(study.pool, f"Budget {budget}", list(chain(*specs.values())))
            )
            by_strategy = {name: [next(outputs) for _ in group] for name, group in specs.items()}
            for strategy, trials in by_strategy.items():
                study.add_rows(
                    labels | {"budget": budget, "strategy": strategy},
                    gains=[self._gain_row(trials, by_strategy["uniform"])],
                    sets=[self._coverage_row(problem, trial) for trial in trials],
                )
            if "strongest" in by_strategy:
                study.add_rows(labels | {"budget": budget}, headroom=self._headroom(by_strategy))

    def _specs(self, problem: Problem, budget: int) -> dict[str, list[SourceSpec]]:
        """By strategy. As in a run, only a uniform draw may take a language with nothing known."""
        seeds, specs, everything = self.config.seeds, {}, problem
        cells = self.search.experiment.known(lambda q: q.role == "forget" and q.split == "train")
        known = {cell.query.language for cell in cells}
        if len(candidates := [code for code in problem.candidates if code in known]) >= budget:
            problem = replace(problem, candidates=candidates)
        for name in ("cover", *self.config.baselines):
            repair = budget // 2 if name == "repair" else 0
            if repair:
                sources = cover(replace(problem, budget=budget - repair))
            elif name == "repair" or (name == "english" and ENGLISH not in problem.candidates):
                continue
            else:
                sources = SELECTORS[name](everything if name == "all" else problem)
            specs[name] = [SourceSpec(sorted(sources), seed, repair) for seed in seeds]
        for name, select, offered, count in (
            ("uniform", uniform, everything, self.config.draws),
            ("informed", _informed, problem, self.config.informed_draws),
        ):
            for draw in range(count):
                sources = sorted(select(replace(offered, seed=draw)))
                specs.setdefault(name, []).append(SourceSpec(sources, seeds[draw % len(seeds)]))
        return specs

    def _headroom(self, by_strategy: Mapping[str, Sequence[MatchedTrial]]) -> list[Row]:
        cells, strongest = self.cells, by_strategy["strongest"]
        budget = len(strongest[0]["sources"])
        residuals = [
            (residual, trial)
            for trial in chain(*by_strategy.values())
            if len(trial["sources"]) == budget
            and (residual := cells.residual(trial, "retained")) is not None
        ]
        if not residuals:
            return []
        _, best = min(residuals, key=itemgetter(0))
        row: Row = {
            "sets measured": len({_sources_label(trial) for _, trial in residuals}),
            "strongest": _sources_label(strongest[0]),
            "best set": _sources_label(best),
            "headroom": cells.gain([best], strongest, "retained"),
            "COVER's gain": cells.gain(by_strategy["cover"], strongest, "retained"),
        }
        return [row]

    def _single_sources(self) -> dict[str, MatchedTrial]:
        if not (count := self.config.singles):
            return {}
        chosen = cover(self.selector.problem(min(max(self.config.budgets), count)))
        others = [code for code in self.search.experiment.candidates if code not in chosen]
        codes = sorted(chosen + seeded_sample(others, count - len(chosen), 0, "singles"))
        search = replace(self.search, matching=replace(self.search.matching, retained_level=None))
        specs = [SourceSpec([code], self.config.seeds[0]) for code in codes]
        trials = search.run_all(self.study.pool, "Single sources", specs)
        return dict(zip(codes, trials, strict=True))

    def _gain_row(self, trials: Sequence[MatchedTrial], draws: Sequence[MatchedTrial]) -> Row:
        cells, is_uniform = self.cells, trials is draws
        is_drawn = is_uniform or len({_sources_label(trial) for trial in trials}) > 1
        row: Row = {"sources": f"{len(trials)} draws" if is_drawn else _sources_label(trials[0])}
        levels = {level: name for level, name in _LEVELS.items() if level in trials[0]}
        for level, name in levels.items():
            row[f"held out at {name}"] = held_out = cells.held_out(trials, level)
            row[f"gain at {name}"] = None if is_uniform else cells.gain(trials, draws, level)
            row[f"retained at {name}"] = fmean(trial[level]["retained"] for trial in trials)
            if level == "retained":
                row |= dict.fromkeys(("draws beaten", "gain in unused languages"))
            if level == "retained" and not is_uniform:
                used = sorted({code for trial in (*trials, *draws) for code in trial["sources"]})
                row["gain in unused languages"] = cells.gain(trials, draws, level, used)
                drawn = (cells.residual(draw, level) or 0 for draw in draws)
                row["draws beaten"] = held_out and sum(held_out.value < value for value in drawn)
        row["retained before scaling"] = fmean(trial["retained at the target"] for trial in trials)
        row["unmatched"] = sum(not trial[level]["matched"] for trial in trials for level in levels)
        return row

    def _coverage_row(self, problem: Problem, trial: MatchedTrial) -> Row:
        residual = self.cells.residual(trial, "retained", without=[])
        return {
            "sources": _sources_label(trial),
            "predicted coverage": problem.coverage(trial["sources"]),
            "measured coverage": None if residual is None else 1 - residual,
            "held out": self.cells.residual(trial, "retained"),
            "retained": trial["retained"]["retained"],
            "retained before scaling": trial["retained at the target"],
        }


def _informed(problem: Problem) -> list[str]:
    """Languages drawn with chances in proportion to the square of their knowledge."""
    transfer = problem.estimate()
    knowledge = dict(zip(transfer.languages, transfer.knowledge, strict=True))

    def waiting_time(code: str) -> float:
        rate = knowledge.get(code, 0) ** 2 + 1e-12
        return float(stream(problem.seed, "informed", code).exponential() / rate)

    return problem.filled(sorted(problem.candidates, key=waiting_time))


def _sources_label(trial: MatchedTrial) -> str:
    sources = trial["sources"]
    return " ".join(sources) if len(sources) <= 8 else f"{len(sources)} languages"


def source_tables(study: Study) -> list[ResultTable]:
    """The tables that the study's source comparisons have filled."""
    coverage = ("predicted coverage", "measured coverage")
    pairs = [[row[name] for name in coverage] for row in study.rows["sets"]]
    pairs = [pair for pair in pairs if None not in pair]
    varied = pairs and all(len(set(values)) > 1 for values in zip(*pairs, strict=True))
    fit = f" Rank correlation over all rows: {spearmanr(pairs)[0]:.2f}." if varied else ""
    return [
        ResultTable(
            "gains",
            "Gain over uniform choice",
            "A gain is 1 - the strategy's held-out residual access over the uniform draws' mean. "
            "Its 95% interval pairs on facts and holds the spread between draws. Unused languages "
            "are those that no set compared in the row had as a source. An unmatched trial did not "
            "reach its level.",
            "intervals",
            [f"gain at {name}" for name in _LEVELS.values()],
        ),
        ResultTable(
            "headroom",
            "Gain over the strongest languages",
            "Headroom is how far the best of the measured sets lies below the strongest languages, "
            "at equal retained access. That set is picked on the facts that it is read on, so some "
            "of its lead is luck.",
            "intervals",
            ["headroom", "COVER's gain"],
        ),
        ResultTable(
            "sets",
            "Predicted against measured coverage",
            "Measured coverage is 1 - residual access over all languages, at equal retained "
            f"access.{fit}",
            "scatter",
            coverage,
        ),
        ResultTable(
            "transfer",
            "Transfer from each source (rows) to each target (columns)",
            "Residual access after unlearning in one language, at equal source forgetting.",
            "heat",
            ["source"],
        ),
    ]
