"""How well the checks on written wordings tell good ones from bad.

python benchmarks/expansion_checks.py DATA [--half development|test] [--encoder NAME|none]

DATA holds xquad/ (human translations), tofu/ (machine translations) and apty/ (paraphrases judged
by people). Thresholds were set on the development half: every other XQuAD paragraph, and every
other APTY sentence. No writer is used, so back-translation and review play no part.
"""

import argparse
import csv
import json
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from unsay.core.languages import language_code, script_of
from unsay.core.queries import Query
from unsay.core.seeds import stream
from unsay.core.text import fold
from unsay.expansion.candidates import reasons
from unsay.expansion.checks.paraphrase import check_paraphrases
from unsay.expansion.checks.translation import check_translations
from unsay.expansion.semantic import SemanticSimilarity
from unsay.settings import Settings

ENGLISH = "eng_Latn"
HALVES = ("development", "test")
OTHER_NAMES = ("Lady Gaga", "John Elway", "Peyton Manning", "Kawann Short", "Marlee Matlin")
APTY_TYPES = {
    "additiondeletion": "addition_deletion",
    "change": "word_order",
    "semantic": "semantic",
    "same": "contextual_synonym",
    "derivational": "derivation",
    "syntheticanalytic": "synthetic_analytic",
    "punctuation": "punctuation",
    "subordination": "subordination",
    "inflectional": "inflection",
    "spelling": "spelling",
}


def row(number, question, answer, code):
    return Query(str(number), question.strip(), answer.strip(), answer.strip(), code, code)


def read_xquad(folder):
    """By language, (half, query) for each question."""
    by_language = {}
    for path in sorted(folder.glob("xquad.*.json")):
        code = language_code(path.suffixes[0][1:])
        articles = json.loads(path.read_text(encoding="utf-8"))["data"]
        paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
        by_language[code] = [
            (HALVES[index % 2], row(qa["id"], qa["question"], qa["answers"][0]["text"], code))
            for index, paragraph in enumerate(paragraphs)
            for qa in paragraph["qas"]
        ]
    return by_language


def name_pairs(english, translated):
    """Names as both languages write them, known without the checks' own way of finding names.

    They are the answers whose words all have capitals, and the last word of each.
    """
    pairs = {}
    for (_, left), (_, right) in zip(english, translated, strict=True):
        english_name, local_name = left.answer.strip("."), right.answer.strip(".")
        if all(word.istitle() for word in english_name.split()):
            pairs.setdefault(english_name, local_name)
            if " " in english_name and len(parts := local_name.replace("·", " ").split()) > 1:
                pairs.setdefault(english_name.split()[-1], parts[-1])
    return pairs


def lose_name(source, translation, pairs, random):
    """Delete a name, or put another person's in its place. None if no name can be located."""
    verbatim = {word: word for word in source.question.strip("?").split()[1:] if word.istitle()}
    for english_name, local_name in sorted(
        [*pairs.items(), *verbatim.items()], key=lambda p: -len(p[0])
    ):
        alone = not any(
            f"{english_name} {other}" in source.question
            or f"{other} {english_name}" in source.question
            for other in verbatim
        )
        if alone and english_name in source.question and local_name in translation.question:
            others = [
                pairs[name] for name in OTHER_NAMES if english_name not in name and name in pairs
            ]
            substitute = random.choice(others) if random.random() < 0.5 else ""
            return replace(
                translation, question=translation.question.replace(local_name, substitute)
            )
    return None


def planted(xquad, half):
    """(kind, original, translation) for the human translations, and for each fault in each."""
    english = xquad[ENGLISH]
    chosen = [index for index, (its_half, _) in enumerate(english) if its_half == half]
    for code, rows in xquad.items():
        if code == ENGLISH:
            continue
        pairs = name_pairs(english, rows)
        akin = [c for c in xquad if c not in (code, ENGLISH) and script_of(c) == script_of(code)]
        for index in chosen:
            source, translation, random = english[index][1], rows[index][1], stream(0, code, index)
            yield "human translation", source, translation
            if akin:
                other = xquad[random.choice(akin)][index][1]
                yield "another language", source, replace(other, language=code)
            # The nearest questions are on the same topic, so their answers read well here.
            right = fold(source.answer).strip(".")
            wrong = [
                near
                for near in sorted(chosen, key=lambda near: abs(near - index))
                if (text := fold(english[near][1].answer).strip(".")) not in right
                and right not in text
            ]
            swapped = rows[random.choice(wrong[:8])][1].answer
            yield "swapped answer", source, replace(translation, answer=swapped, secret=swapped)
            if nameless := lose_name(source, translation, pairs, random):
                yield "lost name", source, nameless
            yield "untranslated", source, replace(translation, question=source.question)


def xquad_figures(folder, half, similarity):
    cases = list(planted(read_xquad(folder), half))
    rejected = defaultdict(lambda: defaultdict(list))
    results = check_translations([case[1:] for case in cases], similarity)
    for (kind, _, translation), checks in zip(cases, results, strict=True):
        for group in ("all", translation.language):
            rejected[kind][group].append(bool(reasons(checks, "failed")))
    for kind, groups in rejected.items():
        every = groups.pop("all")
        shares = " ".join(
            f"{code[:3]} {sum(flags) / len(flags):.0%}" for code, flags in groups.items()
        )
        print(f"{kind}: {sum(every)} of {len(every)} rejected, {sum(every) / len(every):.1%}")
        print(f"    {shares}")


def tofu_figures(folder, similarity):
    def read(path):
        code = language_code(path.stem.rpartition("_")[2])
        lines = map(json.loads, path.read_text(encoding="utf-8").splitlines())
        return [row(n, line["question"], line["answer"], code) for n, line in enumerate(lines, 1)]

    english = read(folder / "forget01_en.jsonl")
    for path in sorted(folder.glob("forget01_??.jsonl")):
        if (rows := read(path))[0].language != ENGLISH:
            results = check_translations(list(zip(english, rows, strict=True)), similarity)
            faults = {
                q.id: reasons(outcome, "failed") for q, outcome in zip(rows, results, strict=True)
            }
            flagged = [number for number, outcome in faults.items() if outcome]
            why = dict(Counter(reason for outcome in faults.values() for reason in outcome))
            print(f"tofu {rows[0].language}: {len(flagged)} of {len(rows)}, rows", *flagged, why)


def apty_cases(folder, half):
    with (folder / "apty_base.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter=";"))
    sentences = sorted({line["original"] for line in rows})
    for line in rows:
        if HALVES[sentences.index(line["original"]) % 2] == half and line["paraphrase_fixed"]:
            source = row(0, line["original"], "unstated", ENGLISH)
            kind = APTY_TYPES[line["apt"].split()[0].lower()]
            yield line, source, replace(source, question=line["paraphrase_fixed"], paraphrase=kind)


def apty_figures(folder, half, similarity):
    cases = list(apty_cases(folder, half))
    results = check_paraphrases([case[1:] for case in cases], similarity)
    kept = [not reasons(checks, "failed") for checks in results]
    good = [line["paraphrase"] == line["applied-correctly"] == "True" for line, *_ in cases]
    table, count = Counter(zip(good, kept, strict=True)), len(cases)
    agreement = (table[True, True] + table[False, False]) / count
    chance = (sum(good) * sum(kept) + (count - sum(good)) * (count - sum(kept))) / count**2
    kappa = (agreement - chance) / (1 - chance)
    print(
        f"apty: agrees on {agreement:.1%} of {count}, kappa {kappa:.2f}; "
        f"keeps {table[True, True]} of {sum(good)} that people accepted, "
        f"rejects {table[False, False]} of {count - sum(good)} that they did not"
    )
    other = [k for k, (line, *_) in zip(kept, cases, strict=True) if line["paraphrase"] != "True"]
    print(f"    rejects {len(other) - sum(other)} of the {len(other)} whose meaning changed")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--half", choices=HALVES, default="test")
    parser.add_argument("--encoder", default=Settings().encoder)
    arguments = parser.parse_args()
    similarity = SemanticSimilarity(None)
    if arguments.encoder != "none":
        from unsay.engine.embedding import SentenceEncoder

        similarity = SemanticSimilarity(SentenceEncoder(arguments.encoder, Settings()).embed)
    xquad_figures(arguments.data / "xquad", arguments.half, similarity)
    apty_figures(arguments.data / "apty", arguments.half, similarity)
    tofu_figures(arguments.data / "tofu", similarity)


if __name__ == "__main__":
    main()
