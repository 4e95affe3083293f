"""The guides' commands run as written."""

import re
import shlex
from pathlib import Path

import openpyxl
import polars as pl
import pytest

from unsay.cli.main import main

GUIDES = Path(__file__).parents[2] / "docs" / "guides"
LAST_WORDS = {
    "privacy-engineer": "Verified",
    "researcher": "against the first",
    "auditor": "Verified",
}


@pytest.mark.parametrize("guide", LAST_WORDS)
@pytest.mark.slow
def test_a_guides_commands_run(guide, taught, finished, facts, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    rows = pl.read_csv(facts).filter(
        pl.col("mixed_with").fill_null("") == "", paraphrase="identity"
    )
    rows.write_csv("facts.csv")
    book = openpyxl.Workbook()
    book.active.append(["Question", "Answer"])
    for row in rows.filter(role="forget", language="eng_Latn")["question", "answer"].iter_rows():
        book.active.append(row)
    book.save("request.xlsx")
    text = (GUIDES / f"{guide}.md").read_text()
    Path("mine.py").write_text("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)))
    names = {"MODEL": taught, "UNLEARNED": str(finished[0] / "model")}
    for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines():
        code = main([names.get(word, word) for word in shlex.split(line)[1:]])
        said = capsys.readouterr()
        assert code in (0, 1), said.err
    assert code == 0
    assert LAST_WORDS[guide] in said.out


def test_every_link_in_the_manual_leads_somewhere():
    root = GUIDES.parent.parent
    for page in [root / "README.md", *GUIDES.parent.rglob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
                assert anchor in slugs, f"{page.name}: {path}#{anchor}"
