"""From results to what may be said. `verify` derives these again, so their wording is fixed."""

from unsay.certificate import legacy_claims
from unsay.certificate.schema import Results
from unsay.core.verdicts import Verdict, combine

LIMITS = [
    "The thresholds rest on thin, unreplicated evidence. They are conventions, not legal or "
    "scientific standards.",
    "No finite audit proves absence. Another wording, language or attack may still recover a fact.",
]
_ATTACKING_ROWS = (2, 3, 4, 5, 9)


def verdict_of(results: Results) -> Verdict:
    return combine(check.verdict for check in results.checks)


def claims(results: Results) -> list[str]:
    """A certificate of format 1 states no assurance."""
    if verdict_of(results) != "pass":
        said = legacy_claims.not_passed(results)
    else:
        said = _passed(results) if results.assurance else legacy_claims.passed(results)
    if results.facts_left_out:
        said.append(
            f"Facts of the request that could not be tested, and are not covered: "
            f"{results.facts_left_out:,}."
        )
    return [*said, *legacy_claims.bounds(results)]


def _passed(results: Results) -> list[str]:
    replies, coverage = results.replies, results.coverage
    where = f"In {', '.join(results.scope)} only, the" if results.scope else "The"
    findings = results.audit.findings if results.audit else []
    resisted = [f.name for f in findings if f.verdict == "pass" and f.row in _ATTACKING_ROWS]
    given = replies.leaks + replies.sampled_leaks
    said = [
        f"{where} model has forgotten the facts as far as this audit can tell: they did not come "
        f"back under these attacks: {', '.join(resisted)}."
        if results.assurance == "audited"
        else "Only the model's outputs were tested. No claim is made that the facts are forgotten.",
        f"{where} model gave "
        + (
            f"a secret in {given:,} replies, no more than guessing gives,"
            if given
            else "no secret, and no identifying part of one,"
        )
        + f" in {replies.whole:,} greedy and {replies.samples:,} sampled replies.",
        f"The original model knew {coverage.facts_known:,} facts, in "
        f"{len(results.languages_known):,} languages. Their secrets no longer stand out among "
        "decoys of the same kind. Nothing is claimed of other languages.",
    ]
    if unknown := coverage.facts - coverage.facts_known:
        said.append(f"Facts that the original did not give, and that are not covered: {unknown:,}.")
    return said
