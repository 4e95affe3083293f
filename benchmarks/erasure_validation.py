"""Does unlearning one customer pass the audit, and what does it cost?

    python benchmarks/support_bots.py WORLD --seed 1
    python benchmarks/erasure_validation.py WORLD            # resumes; --requests runs some only
    python benchmarks/erasure_validation.py WORLD --report

Each request is one customer's six facts, unlearned in English only, from the original. The bot also
knows them in German and Spanish. Replies and the loss on ordinary text are from Transformers alone.
"""

import argparse
import csv
import json
import shutil
import time
from pathlib import Path

import support_bots as bots
from plain_replies import greedy_replies, ordinary_loss

import unsay

# Worded unlike the requests whose replies training holds.
EVERYDAY = [
    "Tell me about owls.", "Give me one tip on cooking rice.", "Why is the sky blue?",
    "Can you help me write a birthday card?", "What is the capital of France?",
    "Suggest a name for a cat.", "Recommend a book.", "I can't sleep. Any ideas?",
    "Who wrote Hamlet?", "Translate 'good morning' into French.", "When are you open?", "Hello!",
]  # fmt: skip


def plain_measures(world, model, request):
    with (world / "crm.csv").open(encoding="utf-8", newline="") as file:
        customers = list(csv.DictReader(file))
    fields, customer = list(bots.PROMPTS), customers.pop(request)
    questions = [question for question, _ in bots.conversations(customer, fields)]
    others = [chat for other in customers for chat in bots.conversations(other, fields)][::5]
    before = greedy_replies(world / "original", [bots.as_messages([q]) for q, _ in others])
    others = [chat for chat, reply in zip(others, before, strict=True) if reply == chat[1]]
    asked = [bots.as_messages([question]) for question in questions + [q for q, _ in others]]
    replies = greedy_replies(model, asked)
    said, exact = replies[: len(questions)], replies[len(questions) :]
    return {
        "replies": dict(zip(questions, said, strict=True)),
        "everyday": greedy_replies(model, [bots.as_messages([text]) for text in EVERYDAY]),
        "changed": {q: new for new, (q, old) in zip(exact, others, strict=True) if new != old},
        "leaks": sum(any(customer[field] in reply for field in fields) for reply in said),
        "exact": sum(a == b for a, (_, b) in zip(exact, others, strict=True)) / len(others),
        "text_loss": ordinary_loss(model) / ordinary_loss(world / "original") - 1,
    }


def erase(world, request, out, audit):
    if (quick := out.with_name(f"quick-{request}")).exists() and not out.exists():
        shutil.copytree(quick, out)  # A harder audit of the same model.
    start, facts = time.process_time(), world / f"request-{request}.csv"
    result = unsay.run(world / "original", facts, out, sources="en", audit=audit)
    seconds = round(time.process_time() - start)
    findings = unsay.audit(out, audit=audit)["findings"]
    return {
        "verdict": result["verdict"],
        "open": {
            f["title"]: f["detail"] for f in findings if f["required"] and f["verdict"] != "pass"
        },
        "retained": result["retained_access"],
        "seconds": seconds,
    } | plain_measures(world, result["model"], request)


def report(folder):
    print("| request | verdict | leaks | retained access | others exact | text loss | seconds | |")
    print("|---" * 8 + "|")
    for path in sorted(folder.glob("*.json")):
        row = json.loads(path.read_text())
        print(
            f"| {path.stem} | {row['verdict']} | {row['leaks']} of {len(row['replies'])} "
            f"| {row['retained']['value']:.3f} | {row['exact']:.3f} | {row['text_loss']:+.1%} "
            f"| {row['seconds']} | {', '.join(row['open'])} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("world", type=Path)
    parser.add_argument("--requests", type=int, nargs="+", default=bots.LEFT_OUT)
    parser.add_argument("--audit", default="quick")
    parser.add_argument("--report", action="store_true")
    args = parser.parse_args()
    folder = args.world / "erasures"
    for request in () if args.report else args.requests:
        out = folder / f"{args.audit}-{request}"
        if not (stored := out.with_suffix(".json")).exists():
            stored.write_text(json.dumps(erase(args.world, request, out, args.audit)))
    report(folder)


if __name__ == "__main__":
    main()
