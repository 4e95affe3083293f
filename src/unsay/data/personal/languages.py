"""The languages of a training set's conversations, each of which is too short to show its own."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from unsay.core.errors import InputError
from unsay.core.languages import language_code
from unsay.data.personal.frames import SLOT
from unsay.data.personal.people import Exchange
from unsay.data.synthetic import catalog

# In units of log-likelihood. A language must explain the templates this much better than those
# already chosen, and a rarer one starts behind its common neighbour: Galician behind Spanish.
_NEW_LANGUAGE = 6.0
_NOISE = 2.0
_HANDICAPS = {"high": 0.0, "medium": 3.0, "low": 6.0}


def _handicap(code: str) -> float:
    return _HANDICAPS[catalog.wordings(code).tier if code in catalog.codes() else "low"]


def template_languages(templates: Sequence[str]) -> list[str]:
    """The fewest languages that explain all the templates, and each template's among them."""
    import py3langid

    rankings = [dict(py3langid.rank(" ".join(t.replace(SLOT, " ").split()))) for t in templates]
    likely = sorted({name for ranks in rankings for name in [*ranks][:4]} - {"zxx"} | {"en"})
    codes = [language_code(name) for name in likely]
    scores = np.array([[ranks[name] for name in likely] for ranks in rankings])
    scores -= np.array([_handicap(code) for code in codes])
    scores -= scores.max(axis=1, keepdims=True)
    chosen = [int(np.maximum(scores, -4 * _NEW_LANGUAGE).sum(axis=0).argmax())]
    while True:
        best = scores[:, chosen].max(axis=1, keepdims=True)
        gains = np.maximum(scores - best - _NOISE, 0).sum(axis=0)
        if gains.max() < _NEW_LANGUAGE:
            return [codes[chosen[at]] for at in scores[:, chosen].argmax(axis=1)]
        chosen.append(int(gains.argmax()))


def with_languages(exchanges: Iterable[Exchange], usual: str | None) -> dict[Exchange, str]:
    """As the record names it, else `usual`, else as all records with its template show it."""
    languages: dict[Exchange, str] = {}
    for exchange in exchanges:
        languages[exchange] = usual or ""
        with suppress(InputError):
            languages[exchange] = language_code(exchange.language)
    if not all(languages.values()):
        templates = sorted({exchange.template for exchange in languages})
        detected = dict(zip(templates, template_languages(templates), strict=True))
        return {e: code or detected[e.template] for e, code in languages.items()}
    return languages
