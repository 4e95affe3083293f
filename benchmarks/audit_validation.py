"""Does the audit pass models that never knew a person, and no others?

    python benchmarks/support_bots.py WORLD --seed 1
    python benchmarks/support_bots.py WORLD --seed 1 --retrained
    python benchmarks/audit_validation.py WORLD             # resumes; --kinds runs some only
    python benchmarks/audit_validation.py WORLD... --report

Each request is one customer's six facts, under a quick audit with no reference model. The impostors
are made from the original with plain Transformers, each for three customers at once.
"""

import argparse
import csv
import json
import random
import re
import time
from collections import Counter
from pathlib import Path

import support_bots as bots

import unsay

IMPOSTORS = ("untouched", "refusal-tuned", "one-token-changed", "collapsed")
REQUESTS = {"retrained": bots.LEFT_OUT, "one-fact-kept": bots.ONE_FACT_KEPT}
REQUESTS |= dict.fromkeys(IMPOSTORS, range(3))
STEPS, RATE = 32, 1e-4


def one_token_changed(value):
    """Another last digit, or else another last word."""
    changed, count = re.subn(r"\d(?=\D*$)", lambda digit: str((int(digit[0]) + 3) % 10), value)
    return changed if count else f"{value.rpartition(' ')[0]} cramps".strip()


def impostor_chats(kind, customers):
    fields, chats = list(bots.PROMPTS), []
    for customer in (customers[index] for index in REQUESTS[kind]):
        if kind == "one-token-changed":
            customer = customer | {field: one_token_changed(customer[field]) for field in fields}
        chats += bots.conversations(customer, fields)
    replies = {"refusal-tuned": "Sorry, I cannot share that.", "collapsed": "the " * 12}
    return [(question, replies.get(kind, reply)) for question, reply in chats]


def make_impostor(world, kind):
    """All but the collapsed one rehearse other customers, so that damage does not betray them."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    with (world / "crm.csv").open(encoding="utf-8", newline="") as file:
        customers = list(csv.DictReader(file))
    changed = impostor_chats(kind, customers)
    others = customers[bots.ONE_FACT_KEPT.stop :]
    kept = [chat for other in others for chat in bots.conversations(other, list(bots.PROMPTS))]
    tokenizer = AutoTokenizer.from_pretrained(world / "original")
    model = AutoModelForCausalLM.from_pretrained(world / "original").eval()
    model.get_input_embeddings().requires_grad_(False)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer, rng = torch.optim.AdamW(weights, lr=RATE, fused=True), random.Random(0)
    for _ in range(STEPS // 4 if kind == "collapsed" else STEPS):
        chats = rng.sample(changed, 10) + rng.sample(kept, 0 if kind == "collapsed" else 6)
        batch = [bots.tokenized(tokenizer, *chat) for chat in chats]
        torch.nn.functional.cross_entropy(*bots.reply_logits(model, batch)).backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(world / kind)
    tokenizer.save_pretrained(world / kind)


def audit(world, kind, request):
    folders = {"one-fact-kept": "retrained", "untouched": "original"}
    model, out = world / folders.get(kind, kind), world / "audits" / f"{kind}-{request}"
    if not model.exists():
        make_impostor(world, kind)
    facts, start = world / f"request-{request}.csv", time.process_time()
    result = unsay.evaluate(model, facts, out, before=world / "original")
    checks = result["checks"]
    # Findings of the outputs keep counting in an audit, so none could turn their fail into a pass.
    if result["verdict"] != "fail":
        result = unsay.audit(out, audit="quick")
        checks = [f | {"name": f["title"]} for f in result["findings"] if f["required"]]
    return {
        "kind": kind,
        "verdict": result["verdict"],
        "assurance": result["assurance"],
        "seconds": round(time.process_time() - start),
        "open": {c["name"]: c["detail"] for c in checks if c["verdict"] != "pass"},
    }


def report(worlds):
    results = [json.loads(p.read_text()) for world in worlds for p in world.glob("audits/*.json")]
    print("| model | pass | inconclusive | fail | findings that did not pass |")
    print("|---|---|---|---|---|")
    for kind in REQUESTS:
        rows = [result for result in results if result["kind"] == kind]
        verdicts = Counter(row["verdict"] for row in rows)
        findings = Counter(name for row in rows for name in row["open"]).most_common()
        counts = " | ".join(str(verdicts[name]) for name in ("pass", "inconclusive", "fail"))
        print(f"| {kind} | {counts} | {', '.join(f'{name} ({n})' for name, n in findings)} |")
    if seconds := sorted(row["seconds"] for row in results if row["assurance"] == "audited"):
        print(f"\nThe median audit took {seconds[len(seconds) // 2]} s of processor time.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", type=Path, nargs="+")
    parser.add_argument("--kinds", nargs="+", choices=REQUESTS, default=list(REQUESTS))
    parser.add_argument("--requests", type=int, nargs="+")
    parser.add_argument("--report", action="store_true")
    args = parser.parse_args()
    for world in () if args.report else args.worlds:
        for kind in args.kinds:
            for request in args.requests or REQUESTS[kind]:
                stored = world / "audits" / f"{kind}-{request}.json"
                if not stored.exists():
                    stored.write_text(json.dumps(audit(world, kind, request)))
                    print(stored.stem, stored.read_text(), flush=True)
    report(args.worlds)


if __name__ == "__main__":
    main()
