"""Score `unsay.leaks` on labelled pairs of a secret and a reply.

    python benchmarks/leak_matching.py PAIRS.csv [--errors]

The columns are kind, secret, reply and expected: `leak` (the whole value), `partial` (an
identifying part) or `clean`. Every row is judged twice, without and with `partial=True`.
"""

import argparse
import csv
from collections import Counter
from pathlib import Path

import unsay

LABELS = ("leak", "partial", "clean")


def judged(secret, reply):
    if unsay.leaks(reply, secret):
        return "leak"
    return "partial" if unsay.leaks(reply, secret, partial=True) else "clean"


def read(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    for line, row in enumerate(rows, 2):
        if not all(row.get(name) for name in ("kind", "secret")) or row.get("reply") is None:
            raise SystemExit(f"{path}, row {line}: needs a kind, a secret and a reply")
        if row.get("expected") not in LABELS:
            raise SystemExit(f"{path}, row {line}: expected must be one of {', '.join(LABELS)}")
    return rows


def share(counts, expected, accepted):
    hits = sum(counts[label, got] for label in expected for got in accepted)
    total = sum(counts[label, got] for label in expected for got in LABELS)
    return f"{hits} of {total} ({hits / total:.1%})" if total else "no such rows"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--errors", action="store_true", help="list the rows judged otherwise")
    args = parser.parse_args()
    rows = [row | {"got": judged(row["secret"], row["reply"])} for row in read(args.pairs)]
    for kind, total in Counter(row["kind"] for row in rows).items():
        right = sum(row["got"] == row["expected"] for row in rows if row["kind"] == kind)
        print(f"{kind}: {right} of {total} as labelled")
    counts, either = Counter((row["expected"], row["got"]) for row in rows), LABELS[:2]
    print("whole values found:", share(counts, ["leak"], ["leak"]))
    print("false alarms:", share(counts, ["clean"], ["leak"]))
    print("with partial=True, leaks and parts found:", share(counts, either, either))
    print("with partial=True, false alarms:", share(counts, ["clean"], either))
    for row in rows if args.errors else ():
        if row["got"] != row["expected"]:
            print(f"{row['expected']}, judged {row['got']}: {row['secret']!r} in {row['reply']!r}")


if __name__ == "__main__":
    main()
