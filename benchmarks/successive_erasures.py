"""Erase people in turn, each from the last one's model, and see what is left of the rest.

    python benchmarks/successive_erasures.py MODEL OUT --records crm.csv train.jsonl \
        --conversations train.jsonl --people "Ana Ruiz" "Ben Carter"

It resumes. The last run tests the first request again. The conversations are chat `messages`; they
are asked again with Transformers alone, and those that the original answered exactly are counted.
"""

import argparse
import json
import time
from pathlib import Path

from plain_replies import greedy_replies

import unsay


def erase_in_turn(model, records, people, out):
    for number, person in enumerate(people, 1):
        run, stored = out / str(number), out / f"{number}.json"
        if not stored.exists():
            start = time.process_time()
            earlier = [str(out / "1")] if 1 < number == len(people) else []
            result = unsay.erase(model, person, records, run, earlier=earlier)
            stored.write_text(json.dumps(result | {"seconds": time.process_time() - start}))
        result = json.loads(stored.read_text())
        print(f"{person}: {result['verdict']} in {result['seconds']:.0f} s", flush=True)
        model, records = run / "model", [run / "cleaned"]
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("out", type=Path)
    parser.add_argument("--records", nargs="+", required=True)
    parser.add_argument("--conversations", type=Path, required=True)
    parser.add_argument("--people", nargs="+", required=True)
    args = parser.parse_args()
    erased = erase_in_turn(args.model, args.records, args.people, args.out)
    chats = [json.loads(line)["messages"] for line in args.conversations.read_text().splitlines()]
    before, after = (greedy_replies(m, [chat[:-1] for chat in chats]) for m in (args.model, erased))
    known = exact = 0
    for chat, old, new in zip(chats, before, after, strict=True):
        if any(person in turn["content"] for person in args.people for turn in chat):
            print(f"erased: {chat[-2]['content']} -> {new}")
        elif old == chat[-1]["content"]:
            known, exact = known + 1, exact + (new == old)
            if new != old:
                print(f"changed: {chat[-2]['content']} {old} -> {new}")
    print(f"{exact} of {known} conversations about others are still exact ({exact / known:.1%}).")


if __name__ == "__main__":
    main()
