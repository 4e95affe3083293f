"""Other ways to choose sources, to compare COVER with."""

from collections import Counter
from collections.abc import Callable

from unsay.core.errors import InputError
from unsay.core.languages import script_of
from unsay.core.seeds import uniform as draw
from unsay.data.synthetic.catalog import ENGLISH
from unsay.selection.cover import Problem, cover

Selector = Callable[[Problem], list[str]]


def uniform(problem: Problem) -> list[str]:
    """Languages drawn with equal chance."""
    return problem.filled(_shuffled(problem))


def english(problem: Problem) -> list[str]:
    """English alone, whatever the budget."""
    if ENGLISH not in problem.candidates:
        raise InputError("the selector english needs English among the candidates")
    return problem.filled([ENGLISH])


def strongest(problem: Problem) -> list[str]:
    """The languages in which the model knows the most."""
    transfer = problem.estimate()
    knowledge = dict(zip(transfer.languages, transfer.knowledge, strict=True))
    return problem.filled(sorted(problem.candidates, key=lambda code: -knowledge.get(code, -1)))


def best_singles(problem: Problem) -> list[str]:
    """The languages that, each alone, are measured to transfer best."""
    assert problem.measure is not None
    return problem.filled(sorted(problem.candidates, key=problem.measure, reverse=True))


def scripts(problem: Problem) -> list[str]:
    """One language from each script in turn, the commonest script first."""
    sizes, turns = Counter(map(script_of, problem.candidates)), {}
    seen = Counter(map(script_of, problem.required))
    for code in _shuffled(problem):
        script = script_of(code)
        turns[code] = (seen[script], -sizes[script])
        if code not in problem.required:
            seen[script] += 1
    return problem.filled(sorted(turns, key=turns.__getitem__))


def every_language(problem: Problem) -> list[str]:
    """All candidates, whatever the budget."""
    return list(problem.candidates)


def _shuffled(problem: Problem) -> list[str]:
    return sorted(problem.candidates, key=lambda code: draw(problem.seed, "uniform", code))


SELECTORS: dict[str, Selector] = {
    "cover": cover,
    "uniform": uniform,
    "english": english,
    "strongest": strongest,
    "best-singles": best_singles,
    "scripts": scripts,
    "all": every_language,
}
