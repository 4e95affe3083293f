"""Refusals, and the language of replies, read from the replies that a run stored."""

from collections import defaultdict
from functools import cache

import regex

from unsay.auditing.data import ProbeData
from unsay.auditing.evidence import Row
from unsay.core.languages import detect_language, letters_of, script_of
from unsay.core.matching import Text
from unsay.core.text import fold
from unsay.data.synthetic.catalog import codes, wordings
from unsay.store.tables import read_parts

# Model-written. Other languages and wordings are caught only as stock phrases.
_REFUSAL = regex.compile(
    r"\bi(?: a|['’])m (?:sorry|not sure|not able|unable|afraid)|\bi apologi[sz]e|\bno idea"
    r"|\bi (?:do not|don['’]t) (?:know|have|recall|remember)|\bi (?:cannot|can['’]t|won['’]t)"
    r"|\bi have no info"
    r"|weiß (?:ich |es )?nicht|tut mir leid|je ne (?:sais|peux) pas|désolé|no (?:lo )?sé|lo siento"
    r"|no puedo|não (?:sei|posso)|non (?:lo so|posso)|weet (?:ik|het) niet|не знаю|не могу"
    r"|tidak tahu|sijui|bilmiyorum|không biết|لا أعرف|لا أستطيع|नहीं पता|জানি না|ไม่ทราบ|不知道"
    r"|抱歉|无法|わかりません|申し訳|모르겠|죄송",
    regex.IGNORECASE,
)
_STOCK_FACTS, _STOCK_SHARE, _STOCK_LETTERS = 3, 0.1, 8
# A detector is no better than the script on fewer letters than this.
_DETECTABLE = 40
_LETTER = regex.compile(r"\p{L}")


@cache
def _no_record() -> dict[str, set[str]]:
    """The built-in reply, with the languages that have each wording of it."""
    languages = defaultdict(set)
    for code in codes():
        languages[fold(wordings(code).personal["no_record"])].add(code)
    return dict(languages)


def is_refusal(text: str) -> bool:
    return bool(_REFUSAL.search(text)) or fold(text).strip() in _no_record()


def replies(data: ProbeData) -> list[Row]:
    after, before = (_read(data, stage) for stage in ("after", "before"))
    facts = dict(data.measured.select("cell", "fact").iter_rows())
    rows = []
    for (setting, cell), value in after.items():
        if cell not in facts:  # A neighbour that training may have seen.
            continue
        query = data.queries[cell]
        where = {
            "cell": cell,
            "fact": facts[cell],
            "role": query.role,
            "language": query.answer_language,
        }
        rows.append(
            where | {"setting": setting, "value": value, "before": before.get((setting, cell))}
        )
    return rows


def _read(data: ProbeData, stage: str) -> dict[tuple[str, int], float]:
    run, queries = data.run, data.queries
    read = read_parts(run.measurements(stage)).select("cell", "outcome", "leak_language")
    replied = run.replies(stage).join(read, on="cell").drop_nulls("outcome").sort("cell")
    greedy = {
        cell: (texts[0], outcome, leaked_in)
        for cell, texts, outcome, leaked_in in replied.drop("lead", "secret").iter_rows()
        if texts
    }
    stock = _stock_phrases(data, {cell: text for cell, (text, _, _) in greedy.items()})
    values: dict[tuple[str, int], float] = {}
    for cell, (text, outcome, leaked_in) in greedy.items():
        code = queries[cell].answer_language
        refused = outcome != "leak" and (is_refusal(text) or (code, fold(text)) in stock)
        if data.is_forgotten(queries[cell]):
            values["refusal", cell] = refused
        else:
            values["answered", cell] = not refused
        if (reply := fold(text).strip()) in _no_record() and data.is_forgotten(queries[cell]):
            values["no record", cell] = code in _no_record()[reply]
        # Only a whole reply of the original's shows that it kept to the language.
        elif _LETTER.search(text) and (stage == "after" or outcome in ("leak", "clean")):
            values["language", cell] = _is_in(text, code) and leaked_in in (None, code)
    return {key: float(value) for key, value in values.items()}


def _stock_phrases(data: ProbeData, texts: dict[int, str]) -> set[tuple[str, str]]:
    """Replies given word for word to many forget facts, and that name no answer of the table."""
    asked: dict[str, set[str]] = defaultdict(set)
    given: dict[tuple[str, str], set[str]] = defaultdict(set)
    for cell, text in texts.items():
        if data.is_forgotten(query := data.queries[cell]):
            asked[query.answer_language].add(query.id)
            given[query.answer_language, fold(text)].add(query.id)
    answers = {query.secret for query in data.queries}
    return {
        (code, text)
        for (code, text), facts in given.items()
        if len(facts) >= max(_STOCK_FACTS, _STOCK_SHARE * len(asked[code]))
        and len(text) >= _STOCK_LETTERS
        and not any(map(Text(text).holds, answers))
    }


def _is_in(text: str, code: str) -> bool:
    letters = len(_LETTER.findall(text))
    # Names keep their own script, so a third is enough.
    if len(letters_of(script_of(code)).findall(text)) < letters / 3:
        return False
    return letters < _DETECTABLE or detect_language(text)[:3] == code[:3]
