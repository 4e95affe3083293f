"""What a sentence encoder can say, and in which languages it can say it."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from unsay.data.synthetic import catalog

Embed = Callable[[Sequence[str]], NDArray[np.float32]]

# Set on half of XQuAD's questions, with LaBSE as the encoder.
SURELY_SAME = 0.7
_MAYBE_SAME = 0.35
_ABOVE_UNRELATED = 0.08
_NAME_MATTERS = 0.015
_SUBSTITUTE_NAMES = ("John Smith", "Maria Garcia", "Petrov")
_UNRELATED_NAMES = (*_SUBSTITUTE_NAMES, "Wei Chen", "Ahmed Hassan", "Johnson", "Tom")


def probe_pairs(code: str, other: str) -> list[tuple[str, str]]:
    """Harmless questions in both languages, to try a model on before its word is taken."""
    if not {code, other} <= set(catalog.codes()):
        return []
    left, right = (
        [catalog.fill(topic["identity"], name="Ana") for topic in catalog.wordings(c).wide.values()]
        for c in (code, other)
    )
    return list(zip(left, right, strict=True))


class SemanticSimilarity:
    def __init__(self, embed: Embed | None) -> None:
        self._embed = embed
        self._known: dict[str, bool] = {}

    def supports(self, *codes: str) -> bool:
        """An encoder gives a number for any text, so each language is tried on known pairs."""
        if self._embed is None:
            return False
        for code in set(codes) - self._known.keys():
            cosines = [self.cosine(*pair) for pair in probe_pairs(catalog.ENGLISH, code)]
            self._known[code] = min(cosines, default=0) >= SURELY_SAME
        return all(self._known[code] for code in codes)

    def load(self, texts: Sequence[str]) -> None:
        """Embed in batches what will then be asked for a pair at a time."""
        if self._embed and texts:
            self._embed(texts)

    def cosine(self, left: str, right: str) -> float:
        return float(self._cosines([left], [right])[0, 0])

    def same_answer(self, answer: str, translation: str) -> bool:
        """To an encoder all people's names are alike, so unrelated names set the bar."""
        cosine, *unrelated = self._cosines([answer, *_UNRELATED_NAMES], [translation])[:, 0]
        return bool(cosine >= max(max(unrelated) + _ABOVE_UNRELATED, _MAYBE_SAME))

    def carries(self, name: str, text: str, translation: str) -> bool:
        """Whether the translation is nearer to the text than to the text without that name."""
        others = [" ".join(text.replace(name, other).split()) for other in ("", *_SUBSTITUTE_NAMES)]
        cosine, *rest = self._cosines([text, *others], [translation])[:, 0]
        return bool(cosine >= max(rest) + _NAME_MATTERS)

    def _cosines(self, left: Sequence[str], right: Sequence[str]) -> NDArray[np.float32]:
        assert self._embed
        vectors = self._embed([*left, *right])
        return vectors[: len(left)] @ vectors[len(left) :].T
