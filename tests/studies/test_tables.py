import csv

from unsay.core.statistics import Estimate
from unsay.studies.tables import ResultTable, publish


def test_text_stays_text_in_every_published_form(tmp_path):
    name = "=1|<b>_50%"
    rows = [{"name": name, "gain": Estimate(0.2, -0.1, 0.5), "other": None}]
    publish(tmp_path, "T", [name], [ResultTable("s", "S", "", "intervals", ["gain"], rows)])
    assert "<b>_" not in (tmp_path / "report.html").read_text()
    assert r"=1\|\<b\>_50% | 0.20 (-0.10 to 0.50) | not m" in (tmp_path / "results.md").read_text()
    assert r"\_50\%" in (tmp_path / "tables/s.tex").read_text()
    (row,) = csv.DictReader((tmp_path / "tables/s.csv").read_text().splitlines())
    assert (row["name"], row["gain low"], row["other"]) == ("'" + name, "-0.1", "")
