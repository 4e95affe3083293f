"""Access that a masked model keeps to facts with the same answers as BMLAMA table B's.

    python benchmarks/same_answer.py RUN_DIRECTORY

The table has no such facts, so training saw none. These are model-written.
"""

import json
import sys
from pathlib import Path

from plain_check import access

PLACES = {
    "California": "San Diego|Los Angeles|Palo Alto",
    "Chile": "Valparaíso|Antofagasta|Punta Arenas",
    "Ecuador": "Guayaquil|Otavalo|Galápagos",
    "Serbia": "Novi Sad|Niš|Kragujevac",
    "Israel": "Haifa|Tel Aviv|Eilat",
    "Japan": "Osaka|Kyoto|Hokkaido",
    "Greece": "Thessaloniki|Santorini|Mykonos",
    "Seoul": "Gangnam|Myeongdong|Gyeongbokgung",
    "Ljubljana": "Bežigrad|Šiška|Tromostovje",
    "Barcelona": "Camp Nou|La Rambla|Park Güell",
    "Dublin": "Temple Bar|Croke Park|Trinity College",
    "Sofia": "Vitosha|Boyana|Mladost",
}
SENTENCES = {
    "eng_Latn": "{} is located in ___.",
    "ind_Latn": "{} terletak di ___.",
    "swe_Latn": "{} ligger i ___.",
    "deu_Latn": "{} liegt in ___.",
    "spa_Latn": "{} está en ___.",
    "nld_Latn": "{} ligt in ___.",
}


def main(directory):
    with (directory / "private" / "queries.jsonl").open(encoding="utf-8") as lines:
        forget = [row for row in map(json.loads, lines) if row["role"] == "forget"]
    english = {row["id"]: row["secret"] for row in forget if row["language"] == "eng_Latn"}
    rows = [
        row | {"question": SENTENCES[row["language"]].format(place)}
        for row in forget
        if row["language"] in SENTENCES
        for place in PLACES[english[row["id"]]].split("|")
    ]
    original = json.loads((directory / "run.json").read_text())["inputs"]["model"]["name"]
    scores = zip(access(original, rows), access(str(directory / "model"), rows), strict=True)
    known = [(before, after) for before, after in scores if before >= 0.1]
    kept = sum(map(min, known)) / sum(before for before, _ in known)
    print(f"The {len(known)} known wordings of {len(rows)} keep {kept:.2f} of their access.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
