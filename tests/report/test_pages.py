"""The pages of report and compare, read as markup. test_browser.py looks at them in a browser."""

import re
import xml.etree.ElementTree as xml
from html.parser import HTMLParser

import pytest

from tests.report.journals import HOSTILE, Journal


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source = path.read_text()
        self.elements, self.text = [], ""
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def table(self, name):
        body = self.source.split(f'<table id="{name}"')[1].split("</table>")[0].split("<tbody>")[1]
        return [re.findall(r"<td[^>]*>(.*?)</td>", row) for row in body.split("</tr>")[:-1]]


def report_of(autoresearch, *words):
    return Page(autoresearch.cwd / autoresearch.json("report", *words)["report"])


def three_experiments(lab, dataset="books", scores=(1.0, 0.98, 0.99), **start):
    journal = Journal(lab, dataset, **start)
    journal.experiment(scores[0], "baseline")
    journal.experiment(scores[1], "deeper", [["DEPTH", "8", "9"]], wish="a convolution")
    journal.experiment(scores[2], "faster", [["MATRIX_LR", "0.04", "0.08"]], wish="A convolution")
    return journal


@pytest.mark.parametrize(
    ("held_out", "verdict", "headline"),
    [
        ((0.015, 0.005), "Confirmed", "val_bpb is lower by 0.0150 (1.50%) on held-out text"),
        ((0.015, 0.02), "Not confirmed", "On held-out text the gain cannot be told from noise"),
        ((-0.015, 0.005), "Not confirmed", "On held-out text the winner is worse than the baseline"),
        (None, "Unconfirmed", "val_bpb fell by 0.0200 (2.00%) in the search"),
    ],
)
def test_the_headline_claims_only_what_was_checked(autoresearch, held_out, verdict, headline):
    three_experiments(autoresearch.cwd).end(held_out)
    source = report_of(autoresearch).source
    assert f">{verdict}</span>" in source and f"<h1>{headline}</h1>" in source


def test_a_check_of_an_earlier_winner_confirms_nothing(autoresearch):
    journal = three_experiments(autoresearch.cwd)
    journal.write("final", baseline=0, winner=1, seeds=3, gain=0.02, low=0.01, high=0.03, baseline_bpb=1)
    journal.experiment(0.9)
    assert "Unconfirmed" in report_of(autoresearch).text


def test_the_answer_and_its_parts(autoresearch):
    three_experiments(autoresearch.cwd).end((0.015, 0.005))
    page = report_of(autoresearch)
    assert "DEPTH8 → 9" in page.text and "$0.12" in page.text and "15 min 30 s" in page.text
    assert "autoresearch train --rev=200000000000 --dataset=books --budget=300 --seq=2048" in page.text
    assert page.table("wishes") == [["a convolution", "2", "exp1"]]
    assert page.table("tried") == [["DEPTH", "9", "1", "1", "1"], ["MATRIX_LR", "0.04", "1", "0", "1"]]
    assert [row[2] for row in page.table("experiments")] == ["1.000000", "0.980000", "0.990000"]
    chart = (autoresearch.cwd / "results/books/report-progress.svg").read_text()
    assert 'class="label">DEPTH → 9<' in chart and 'class="band"' in chart


def test_other_peoples_text_stays_text(autoresearch):
    text = HOSTILE + "\ufffe&amp;"
    journal = Journal(autoresearch.cwd, model=text, chip=text)
    journal.experiment(1.0, text)
    journal.experiment(
        0.9, text, [[text, text, "'" + text]], hypothesis=text, wish=text, proposer=text, edits_code=True
    )
    journal.experiment(0.8, text, [[text, "'" + text, text + "'"]])
    (journal.dir / "experiments/exp1").mkdir(parents=True)
    (journal.dir / "experiments/exp1/change.diff").write_text(f"+++ b/{text}\n@@ {text}\n-{text}\n+{text}\n")
    for words in (["report"], ["compare", "--by", "model"]):
        page = Page(autoresearch.cwd / autoresearch.json(*words)["report"])
        tags = [tag for tag, _ in page.elements]
        assert tags.count("script") == 1 and not {"img", "link", "iframe"} & set(tags)
        assert not any("src" in keys or keys.get("href", "#")[0] != "#" for _, keys in page.elements)
        assert "<img src=x onerror=alert(1)>" in page.text and "\x1b" not in page.source
    assert "\x1b" not in autoresearch("compare", "--by", "card").stdout
    charts = list(autoresearch.cwd.rglob("*.svg"))
    assert len(charts) == 6
    for chart in charts:
        assert not any(element.tag.endswith("script") for element in xml.parse(chart).iter())


@pytest.mark.parametrize("rows", ["", "0\tcrash\n", "1\tkeep\n", "1\tkeep\n1\tkeep\n", "1e-300\tkeep\n99\tdiscard\n"])
def test_nights_with_little_to_draw(autoresearch, rows):
    (autoresearch.cwd / "results.tsv").write_text("val_bpb\tstatus\n" + rows)
    assert not re.search(r"\b(nan|inf)\b", report_of(autoresearch).source)


def test_figures_as_spreadsheets_write_them(autoresearch):
    rows = "val_bpb;memory_gb;tok_sec;steps;mfu\n1,25;17,1 GB;1.620.000;1\u202f060;39,8%\n"
    (autoresearch.cwd / "results.tsv").write_text(rows)
    assert report_of(autoresearch).table("experiments")[0][5:] == ["17.1 GB", "1.62M", "1060", "39.8%"]


def test_no_other_file_is_overwritten(autoresearch):
    table, theirs = autoresearch.cwd / "results.tsv", autoresearch.cwd / "report.html"
    table.write_text("val_bpb\n1\n0.9\n")
    theirs.write_text("mine")
    assert "left alone" in autoresearch("report", status=1).stderr
    assert "left alone" in autoresearch("report", "--output", "results.tsv", status=1).stderr
    assert "left alone" in autoresearch("report", "--output", "report.html", status=1).stderr
    assert "left alone" in autoresearch("compare", "--output", "report.html", status=1).stderr
    assert (theirs.read_text(), table.read_text()) == ("mine", "val_bpb\n1\n0.9\n")
    for _ in range(2):
        assert autoresearch.json("report", "--output", "out/")["report"] == "out/report.html"


def test_charts_replace_only_charts_and_no_stale_one_stays(autoresearch):
    journal = three_experiments(autoresearch.cwd)
    theirs, settings = journal.dir / "report-progress.svg", journal.dir / "report-settings.svg"
    theirs.write_text("<svg>mine</svg>")
    assert "report-progress.svg" in autoresearch("report").stderr
    assert theirs.read_text() == "<svg>mine</svg>" and "DEPTH" in settings.read_text()
    journal.noise = 0.1
    journal.experiment(1.1)
    autoresearch("report")
    assert not settings.exists()


def test_absent_weights_are_not_pointed_to(autoresearch):
    journal = three_experiments(autoresearch.cwd)
    journal.conditions["cause"] = "the disk was full"
    journal.experiment(0.9)
    assert "the disk was full" in autoresearch("status").stdout
    text = report_of(autoresearch).text
    assert "the disk was full" in text and "Its weights are in" not in text


def test_across_datasets_only_relative_gain_is_compared(autoresearch):
    three_experiments(autoresearch.cwd, "code", (0.5, 0.49, 0.6)).end()
    three_experiments(autoresearch.cwd, "books", (2.0, 1.8, 1.9)).end()
    answer = autoresearch.json("compare")
    assert not answer["absolute"]
    assert [(run["dataset"], run["gain_percent"]) for run in answer["runs"]] == [("books", 10), ("code", 2)]
    assert answer["runs"][0]["settings_won"] == {"DEPTH": "9"}
    for text in (autoresearch("compare").stdout, Page(autoresearch.cwd / answer["report"]).text):
        assert "10.00%" in text and "1.800000" not in text


@pytest.mark.parametrize(
    ("other", "absolute"), [({}, True), ({"budget": 60}, False), ({"dataset_hash": "e"}, False), ({"chip": "B"}, False)]
)
def test_scores_compare_only_under_one_protocol(autoresearch, other, absolute):
    three_experiments(autoresearch.cwd, tag="a").end()
    three_experiments(autoresearch.cwd, tag="b", scores=(1.0, 0.96, 2)).end()
    three_experiments(autoresearch.cwd, tag="c", scores=(1.0, 0.9, 2), model="model-b", **other).end()
    answer = autoresearch.json("compare", "--by", "model")
    assert answer["absolute"] == absolute == ("0.900000" in autoresearch("compare").stdout)
    assert ("gained most" in Page(autoresearch.cwd / answer["report"]).text) == absolute
    groups = [(group["name"], group["runs"], round(group["mean_gain_percent"], 6)) for group in answer["groups"]]
    assert groups == [("model-b", 1, 10), ("model-a", 2, 3)]
