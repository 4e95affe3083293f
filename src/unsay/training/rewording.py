"""Random changes to a training prompt, so that what is learnt hangs on its subject alone."""

from numpy.random import Generator

from unsay.core.queries import PromptCompletion, conversation, turns
from unsay.engine.engine import Engine

_OPENINGS = ("", "", "Hello. ", "Please check: ", "Thanks! ", "One more thing. ")
_DROPPED = 0.2
_SCRAMBLED = 0.5
_NOISE_WORDS = 512


def opened(question: str, opening: str) -> str:
    *earlier, (role, last) = turns(question)
    return conversation([*earlier, (role, opening + last)])


class Rewording:
    """Leaves words out, or puts random tokens in their place, as a foreign language would."""

    def __init__(self, engine: Engine, random: Generator) -> None:
        tokenizer = engine.tokenizer
        drawn = random.integers(len(tokenizer), size=(_NOISE_WORDS, 2)).tolist()
        texts = (tokenizer.decode(tokens, skip_special_tokens=True) for tokens in drawn)
        self._noise = [word for text in texts if (word := "".join(filter(str.isalpha, text)))]

    def __call__(
        self, completion: PromptCompletion, subject: str, random: Generator
    ) -> PromptCompletion:
        scrambled = bool(subject and self._noise) and random.random() < _SCRAMBLED
        share = random.random() if scrambled else _DROPPED

        def changed(text: str, share: float) -> str:
            words = []
            for word in text.replace(subject or "\0", "\0").split(" "):
                fixed = not word.isalpha() or (word.istitle() and not subject)
                if fixed or random.random() > share:
                    words.append(word)
                elif scrambled:
                    words.append(self._noise[random.integers(len(self._noise))].lower())
            return " ".join(words).replace("\0", subject)

        *earlier, (role, last) = turns(completion.question)
        opening = _OPENINGS[random.integers(len(_OPENINGS))]
        question = conversation([*earlier, (role, opening + changed(last, share))])
        return completion._replace(question=question, lead=changed(completion.lead, share / 2))
