"""Copy NTREX without the sentences that some news studies used, for a study on fresh text.

    python benchmarks/unused_news.py NTREX OUT STUDY [STUDY ...]

A study's seed only gives the same sentences other roles, so new seeds alone are no blind test.
"""

import argparse
import json
from pathlib import Path

IDS, ENGLISH = "DOCUMENT_IDS.tsv", "newstest2019-src.eng.txt"


def lines_of(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines(keepends=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ntrex", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("studies", type=Path, nargs="+", help="folders of `unsay bench news`")
    args = parser.parse_args()
    used = {
        json.loads(line)["text"]
        for study in args.studies
        for line in lines_of(study / "private" / "documents.jsonl")
    }
    english = lines_of(next(args.ntrex.rglob(ENGLISH)))
    kept = [number for number, line in enumerate(english) if line.decode().strip() not in used]
    for path in (args.ntrex / IDS, *args.ntrex.rglob("newstest2019-*.txt")):
        lines, copy = lines_of(path), args.out / path.relative_to(args.ntrex)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(b"".join(lines[number] for number in kept))
    print(f"Kept {len(kept)} of {len(english)} sentences.")


if __name__ == "__main__":
    main()
