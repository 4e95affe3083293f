"""Blind review of the built-in wordings.

    python benchmarks/wording_review.py sample SEED > blind.tsv
    python benchmarks/wording_review.py sheet SEED TRANSLATIONS > sheet.tsv
    python benchmarks/wording_review.py rates benchmarks/wording_review.tsv

A translator who sees no English gets the sample and returns `item` and `back_translation`.
A judge gets the sheet and fills `meaning` and `type` with yes or no.
"""

import sys

import polars as pl
from scipy.stats import binomtest

from unsay.core.languages import language_name
from unsay.core.seeds import stream
from unsay.data.synthetic import catalog

PER_LANGUAGE = 2


def draw(seed: int) -> pl.DataFrame:
    rows = []
    for code in catalog.codes():
        if code == catalog.ENGLISH:
            continue
        language = catalog.wordings(code)
        cells = [(attribute, kind) for attribute, kinds in language.wide.items() for kind in kinds]
        for index in stream(seed, code).permutation(len(cells))[:PER_LANGUAGE]:
            attribute, kind = cells[index]
            rows.append(
                {
                    "language": code,
                    "tier": language.tier,
                    "attribute": attribute,
                    "paraphrase": kind,
                    "base": language.wide[attribute]["identity"],
                    "wording": language.wide[attribute][kind],
                }
            )
    shuffled = [rows[index] for index in stream(seed, "order").permutation(len(rows))]
    return pl.DataFrame(shuffled).with_row_index("item")


def read(path: str) -> pl.DataFrame:
    return pl.read_csv(path, separator="\t", quote_char=None)


def rates(sheet: pl.DataFrame) -> None:
    for tier in ("high", "medium", "low", "all"):
        rows = sheet if tier == "all" else sheet.filter(tier=tier)
        cells = [tier, str(len(rows))]
        for judged in ({"meaning": "yes"}, {"type": "yes"}, {"meaning": "yes", "type": "yes"}):
            test = binomtest(len(rows.filter(**judged)), len(rows))
            low, high = test.proportion_ci()
            cells.append(f"{test.statistic:.0%} ({low:.0%} to {high:.0%})")
        print("| " + " | ".join(cells) + " |")


def main(action: str, *arguments: str) -> None:
    if action == "rates":
        rates(read(arguments[0]))
        return
    table = draw(int(arguments[0]))
    if action == "sample":
        names = pl.col("language").map_elements(language_name, pl.String)
        table = table.select("item", names, "wording")
    else:
        table = table.join(read(arguments[1]), on="item").with_columns(meaning=None, type=None)
    print(table.write_csv(separator="\t", quote_style="never"), end="")


if __name__ == "__main__":
    main(*sys.argv[1:])
