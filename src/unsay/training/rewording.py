"""Changes to a training prompt, so that what is learnt hangs on its subject alone."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from numpy.random import Generator

from unsay.core.matching import Text
from unsay.core.queries import BLANK, PromptCompletion, Query, conversation, turns
from unsay.engine.engine import Engine

_OPENINGS = ("", "", "Hello. ", "Please check: ", "Thanks! ", "One more thing. ")
_DROPPED = 0.2
_SCRAMBLED = 0.5
_ALONE = 0.7
_DISTRACTORS = 4
_NOISE_WORDS = 512
_ALPHABETS = (0xC0, 0x1400)
"""The code points of the scripts from accented Latin to Ethiopic."""


Prompt = tuple[Query, PromptCompletion]


def recast(
    prompts: Sequence[Prompt],
    retained: Sequence[Query],
    count: int,
    is_new: Callable[[str], bool],
    random: Generator,
) -> list[PromptCompletion]:
    """Up to `count` forget prompts, each about a retained fact instead, and with no secret left."""
    secrets, peers = defaultdict(set), defaultdict(list)
    for query, _ in prompts:
        secrets[query.subject].add(query.secret)
    for query in retained:
        if query.subject and query.route == "same" and query.role == "retain":
            peers[query.relation, query.language].append(query)
    usable = [
        (query, completion, others)
        for query, completion in prompts
        if query.subject and len(turns(completion.question)) == 1
        if (others := peers[query.relation, query.answer_language])
    ]
    made: list[PromptCompletion] = []
    for index in random.permutation(max(len(usable), 2 * count)) if usable else ():
        query, completion, others = usable[index % len(usable)]
        other = others[random.integers(len(others))]
        swapped = PromptCompletion._make(
            text.replace(query.subject, other.subject).replace(query.secret, other.secret)
            for text in completion
        )
        changed = swapped.question != completion.question and swapped.secret != completion.secret
        fresh = changed and is_new(swapped.question) and swapped not in made
        if fresh and not any(map(Text(" ".join(swapped)).holds, secrets[query.subject])):
            made.append(swapped)
        if len(made) == count:
            break
    return made


def half_name(name: str, other: str, *, first: bool) -> str:
    """The first or the second half of `name`, with the missing half taken from `other`.

    The first half is a word, or in a name without spaces a character.
    """
    start, end = (name, other) if first else (other, name)
    return start[: start.find(" ") + 1 or 1] + end[end.find(" ") + 1 or 1 :]


def opened(question: str, opening: str) -> str:
    *earlier, (role, last) = turns(question)
    return conversation([*earlier, (role, opening + last)])


class Rewording:
    """Leaves words out, or puts random tokens in their place, as a foreign language would.

    A rewording that is not `is_new` may be a test's question, and is not used.
    """

    def __init__(
        self, engine: Engine, random: Generator, is_new: Callable[[str], bool] = bool
    ) -> None:
        tokenizer = self._tokenizer = engine.tokenizer
        self._is_new = is_new
        drawn = random.integers(len(tokenizer), size=(_NOISE_WORDS, 2)).tolist()
        texts = (tokenizer.decode(tokens, skip_special_tokens=True) for tokens in drawn)
        starts = random.integers(*_ALPHABETS, size=_NOISE_WORDS // 2)
        letters = ("".join(map(chr, start + random.integers(32, size=3))) for start in starts)
        words = ("".join(filter(str.isalpha, text)) for text in (*texts, *letters))
        self._noise = list(filter(None, words))

    def __call__(
        self, completion: PromptCompletion, subject: str, random: Generator, *, noise: bool = True
    ) -> PromptCompletion:
        def thinned(text: str) -> str:
            words = text.replace(subject or "\0", "\0").split(" ")
            fixed = (not word.isalpha() or (word.istitle() and not subject) for word in words)
            kept = (w for w, f in zip(words, fixed, strict=True) if f or random.random() > _DROPPED)
            return " ".join(kept).replace("\0", subject)

        *earlier, (role, last) = turns(completion.question)
        instructions = [turn for turn in earlier if turn[0] == "system"]
        # A question that names its subject may as well open a conversation.
        if earlier != instructions and subject and subject in last and random.random() < _ALONE:
            earlier = instructions
        lead = thinned(completion.lead)
        if noise and self._noise and subject and subject in last and random.random() < _SCRAMBLED:
            last = self.scrambled(last, subject, random)
            # In another language, other words lead up to the secret too.
            if (words := completion.lead.rstrip()) and words != completion.lead:
                lead = self.scrambled(words, subject, random) + completion.lead[len(words) :]
        else:
            last = _OPENINGS[random.integers(len(_OPENINGS))] + thinned(last)
        question = conversation([*earlier, (role, last)])
        question = question if self._is_new(question) else completion.question
        return completion._replace(question=question, lead=lead)

    def with_distractors(self, question: str, reply: str, random: Generator) -> str:
        """Opened by noise words that begin with the same tokens as some of the reply's words."""
        words, distractors = reply.split(), []
        for index in random.permutation(len(words))[: _DISTRACTORS * bool(self._noise)]:
            tokens = self._tokenizer.encode(f" {words[index]}", add_special_tokens=False)
            start = self._tokenizer.decode(tokens[: random.integers(1, max(2, len(tokens)))])
            noise = self._noise[random.integers(len(self._noise))].lower()
            distractors.append("".join(filter(str.isalpha, start)) + noise)
        return opened(question, " ".join(["Hm,", *distractors, ""]))

    def scrambled(self, question: str, subject: str, random: Generator) -> str:
        """Noise words take the place of some of its words, or of all, and stand among them."""
        share, words = min(1, 1.5 * random.random()), []
        for word in question.replace(subject, "\0").split(" "):
            fixed = "\0" in word or BLANK in word
            if fixed or random.random() > share:
                words.append(word)
            if random.random() < (share / 2 if fixed else share):
                words.append(self._noise[random.integers(len(self._noise))])
        text = " ".join(words)
        return (text[:1].upper() + text[1:]).replace("\0", subject)
