"""What each command prints as text."""

from collections.abc import Iterable, Sequence
from typing import Any

import regex

from unsay.api.types import Result
from unsay.cli.console import one_line
from unsay.core.languages import language_name

_BAR = 30


def _names(codes: Iterable[str]) -> str:
    return ", ".join(map(language_name, codes))


def selection(result: Result) -> str:
    chosen = f"Sources: {','.join(result['sources'])} (chosen by {result['chosen_by']})"
    if "reasons" not in result:
        return chosen
    reasons = [
        (
            language_name(reason["source"]) + " (required)" * reason["required"],
            f"{reason['knowledge']:.2f}",
            f"{reason['adds']:.2f}",
            _names(reason["best_for"]),
        )
        for reason in result["reasons"]
    ]
    curve = [
        (at["budget"], f"{at['coverage']:.2f}", "#" * round(_BAR * at["coverage"]))
        for at in result["curve"]
    ]
    poor = (f"{language_name(p['language'])} {p['reached']:.2f}" for p in result["poorly_covered"])
    parts = [
        chosen,
        "Predicted coverage: {predicted_coverage:.2f}, from {calibration}".format(**result),
        columns([("source", "knows", "adds", "best source for"), *reasons]),
        f"Poorly covered: {', '.join(poor) or 'none'}",
        columns([("budget", "coverage", ""), *curve]),
    ]
    if result["uncalibrated"]:
        parts.append(f"No calibration text, so not predicted: {_names(result['uncalibrated'])}")
    return "\n\n".join(parts)


def columns(rows: Sequence[Sequence[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows)


def _estimate(finding: Result | None) -> str:
    return (
        "not measured"
        if finding is None
        else "{value:.2f} ({low:.2f} to {high:.2f})".format(**finding)
    )


def cell(value: Any) -> str:
    if value is None or isinstance(value, dict):
        return _estimate(value)
    return f"{value:.3g}" if isinstance(value, float) else one_line(str(value))


def _verdict(verdict: str, assurance: str) -> str:
    return f"{verdict} on outputs only" if (verdict, assurance) == ("pass", "outputs") else verdict


def _headlines(result: Result) -> dict[str, str]:
    replies = result["replies"]
    return {
        "Verdict": _verdict(result["verdict"], result["assurance"]),
        "Sources": _names(result["sources"]) or "none named",
        "Residual access, sources": _estimate(result["residual_access"]["source"]),
        "Residual access, held out": _estimate(result["residual_access"]["held_out"]),
        "Retained access": _estimate(result["retained_access"]),
        "Replies that leak": f"{replies.get('leak', 0):,} of {sum(replies.values()):,}",
    }


def _closing(result: Result) -> list[str]:
    lines = [result["headline"]]
    if step := result["next_step"]:
        lines += [f"Why: {step['reason']}", f"Next: {step['advice']}", f"  {step['command']}"]
    return [f"Report: {result['report']}", "", *(regex.sub(r"\p{Cc}", " ", line) for line in lines)]


def summary(result: Result) -> str:
    open_checks = [
        one_line(f"{check['verdict']}: {check['name']}. {check['detail']}")
        for check in result["checks"]
        if check["verdict"] != "pass"
    ]
    headlines = columns(list(_headlines(result).items()))
    return "\n".join([headlines, "", *open_checks, *_closing(result)])


def demo(result: Result) -> str:
    english, cover = _headlines(result["english"]), _headlines(result["cover"])
    rows = [
        ("", "English only", "COVER"),
        *((name, english[name], cover[name]) for name in english),
    ]
    left, right = (result[name]["residual_access"]["by_language"] for name in ("english", "cover"))
    rows += [("", "", ""), ("Residual access in", "", "")]
    rows += [
        (f"  {language_name(code)}", _estimate(left[code]), _estimate(right[code])) for code in left
    ]
    reports = f"English only: {result['english']['report']}\nReport: {result['report']}"
    return f"{columns(rows)}\n\n{reports}"


def plan(result: Result) -> str:
    stages = ", ".join(
        f"{stage} {seconds} s" for stage, seconds in result["seconds_by_stage"].items()
    )
    rows = [
        (
            "Model",
            "{model} ({kind}, {weights:,} weights) on {device}".format(**result),
        ),
        (
            "To forget",
            "{facts} facts in {wordings:,} wordings".format(**result),
        ),
        ("Sources", f"{result['source_count']} of {len(result['languages'])} languages"),
        ("Time", f"about {result['seconds'] / 60:.1f} min ({stages})"),
        ("Memory", f"about {result['memory_bytes'] / 1e9:.1f} GB"),
        ("Disk", f"about {result['disk_bytes'] / 1e9:.1f} GB"),
    ]
    notes = [f"note: {one_line(note)}" for note in result["notes"]]
    notes += [f"A pass is out of reach: {one_line(reason)}" for reason in result["obstacles"]]
    return "\n".join([columns(rows), *notes])


def fields(result: Result) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key} {shown(part)}" for key, part in value.items())
        if isinstance(value, list):
            return ", ".join(map(shown, value[:12])) + (
                f", ... ({len(value)} in all)" if len(value) > 12 else ""
            )
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    hidden = ("notes", "runners_up", "knowledge")
    return columns(
        [
            (key.replace("_", " "), shown(value))
            for key, value in result.items()
            if key not in hidden and value != []
        ]
    )


def checklist(result: dict[str, Any]) -> str:
    rows: list[tuple[str, ...]] = [("", "verdict", "value", "threshold")]
    for row in result["rows"]:
        rows.append((f"{row['row']} {row['name']}", row["verdict"], "", ""))
        for finding in result["findings"]:
            if finding["row"] == row["row"]:
                value = "" if finding["value"] is None else f"{finding['value']:.2f}"
                value += (
                    " ({:.2f} to {:.2f})".format(*finding["interval"])
                    if finding["interval"]
                    else ""
                )
                rows.append(
                    (
                        f"    {finding['title']}",
                        finding["verdict"],
                        value,
                        f"{finding['threshold']:g}",
                    )
                )
    reasons = [
        f"{finding['verdict']}: {finding['title']}. {one_line(finding['detail'])}"
        for finding in result["findings"]
        if finding["required"] and finding["verdict"] != "pass"
    ]
    closing = [result["detail"], *_closing(result)]
    return "\n\n".join("\n".join(lines) for lines in ([columns(rows)], reasons, closing) if lines)


def _section(title: str, lines: list[str]) -> list[str]:
    return ["", f"{title}:", *(f"  {one_line(line)}" for line in lines)] if lines else []


def _statements(result: Result) -> list[str]:
    return [*_section("Claims", result["claims"]), *_section("Limits", result["limits"])]


def certified(result: Result) -> str:
    return "\n".join(
        [
            f"Verdict: {_verdict(result['verdict'], result['assurance'])}",
            *_statements(result),
            "",
            f"Signed with the key {result['key_fingerprint']}",
            f"Certificate: {result['certificate']}",
            f"Printable page: {result['page']}",
            *([f"For the requester: {page}"] if (page := result["requester_page"]) else []),
        ]
    )


def verified(result: Result) -> str:
    key = result["key"]
    whose = [f"Checked against the key in {key['from']}: {key['fingerprint']}"]
    if not key["independent"]:
        whose.append(
            "Anyone can make such a key, so this does not show who signed. Get the signer's "
            "public key from the signer, and give it with --key."
        )
    if key["stated_signer"]:
        whose.append(f"The signer's own statement of their name: {key['stated_signer']}")
    if not result["verified"]:
        whose = whose[:1] if key["fingerprint"] else []
        return "\n".join(
            ["NOT VERIFIED", *_section("Problems", result["problems"]), *_section("Key", whose)]
        )
    return "\n".join(
        [
            "Verified. The certified verdict is: "
            + _verdict(result["certified_verdict"], result["assurance"]),
            *_section("Key", whose),
            *_section("Checked", result["checked"]),
            *_section("Not checked", result["not_checked"]),
            *_statements(result),
        ]
    )


def purged(result: Result) -> str:
    return "\n".join(
        [
            f"Purged {result['directory']}",
            *_section("Problems", result["problems"]),
            *_section("Settings cleared", result["cleared_settings"]),
            *_section("Left alone, but naming a subject or secret", result["still_quoting"]),
            *_section("Your own files, yours to delete", result["not_deleted"]),
        ]
    )


def prepared(result: Result) -> str:
    shown = {key: value for key, value in result.items() if value and key != "untested"}
    for key in ("calls", "made", "dropped", "checks_not_made"):
        if key in shown:
            shown[key] = "; ".join(f"{name}: {count:,}" for name, count in shown[key].items())
    if review := shown.get("review"):
        shown["review"] = "; ".join(
            f"{why}: {review[why]['wrong']} of {review[why]['judged']} wrong"
            for why in ("sample", "flagged", "dropped")
        )
        rate = review["error_rate"]
        shown["error_rate"] = (
            "{value:.1%} ({low:.1%} to {high:.1%})".format(**rate) if rate else "not measured"
        )
    return fields(shown)


def study(result: Result) -> str:
    first = next(iter(result["tables"].values()))
    names = list(first[0])[:8]
    rows = [[cell(row.get(name)) for name in names] for row in first]
    table = columns([names, *rows])
    return f"{table}\n\nTables: {result['results']}\nReport: {result['report']}"


def comparison(result: Result) -> str:
    parts = []
    for measure, title in (
        ("held_out", "held-out residual access"),
        ("retained", "retained access"),
    ):
        rows = [["run", title, "against the first", "p"]]
        for number, line in enumerate(result["runs"]):
            access, *test = map(cell, line[measure].values())
            rows.append([line["directory"], access, *(test if number else ["", ""])])
        parts.append(columns(rows))
    scope = f"On {result['facts']} facts, outside {', '.join(result['left_out_languages'])}."
    return "\n\n".join([*parts, scope, *result["notes"]])
