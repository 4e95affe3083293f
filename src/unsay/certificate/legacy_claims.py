"""The claims of format 1. Those on what failed, and on bounds, serve format 2 as well."""

from unsay.certificate.schema import Results


def passed(results: Results) -> list[str]:
    replies, coverage = results.replies, results.coverage
    findings = results.audit.findings if results.audit else []
    # Rows 7 and 8 are about cost and distribution, and attack nothing.
    resisted = [f.name for f in findings if f.verdict == "pass" and f.row not in (7, 8)]
    where = f"In {', '.join(results.scope)} only, the" if results.scope else "The"
    return [
        f"{where} model did not output a secret of the request (facts: {coverage.facts:,}) in "
        f"{replies.whole:,} greedy and {replies.samples:,} sampled replies"
        + (f", and resisted the probes listed: {', '.join(resisted)}." if resisted else "."),
        f"On the wordings tested, residual access was at most {results.thresholds.max_residual:g} "
        "for each fact and in each language where the original model knew a fact "
        f"(languages: {len(results.languages_known):,}). Nothing is claimed of other languages.",
    ]


def not_passed(results: Results) -> list[str]:
    replies = results.replies
    return [
        "No claim is made that the facts are forgotten.",
        *(
            f"{title}: {'; '.join(names)}."
            for verdict, title in (
                ("fail", "Checks failed"),
                ("inconclusive", "Checks inconclusive"),
                ("not run", "Checks not run"),
            )
            if (names := [check.name for check in results.checks if check.verdict == verdict])
        ),
        f"The model output a secret in {replies.leaks:,} of {replies.whole:,} readable greedy "
        f"replies ({replies.asked:,} asked), and in {replies.sampled_leaks:,} of "
        f"{replies.samples:,} sampled ones.",
    ]


def bounds(results: Results) -> list[str]:
    audit = results.audit
    findings = audit.findings if audit else []
    proxies = [finding.name for finding in findings if finding.proxy]
    skipped = [finding.name for finding in findings if finding.verdict == "not run"]
    said = {
        f"The request covers only {', '.join(results.scope or [])}. In every other language the "
        "facts were meant to stay, and anyone can ask there and translate.": results.scope,
        "No attempt was made to recover the facts, by relearning or otherwise.": not audit,
        f"Probes not run: {', '.join(skipped)}.": skipped,
        "A proxy stood in for models retrained without the facts in: "
        f"{', '.join(proxies)}.": proxies,
        "Anyone who has the weights may be able to reverse the unlearning.": (
            results.access == "weights"
        ),
        "Only the model's API or its replies were seen. Such an audit cannot tell an output filter "
        "from erasure, and nothing ties it to any weights.": results.access != "weights",
        "The model is a synthetic testbed, and says nothing about any pretrained model.": (
            results.synthetic
        ),
    }
    return [sentence for sentence, applies in said.items() if applies]
