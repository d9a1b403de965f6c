"""status, on other projects' results files and on journals."""

import csv
import io
import json
import subprocess
import time

import pytest

from tests.agent.lab import TINY
from tests.report.journals import HOSTILE, Journal, long_night

HEADER = ["exp", "description", "val_bpb", "peak_mem_gb", "tok_sec", "mfu", "steps", "status", "notes"]
ROWS = [
    ["exp0", "baseline", "1.250000", "17.1", "67554", "26.7", "310", "baseline", "depth=10, one card"],
    ["exp1", 'PATTERN from "SSSL" to "SL"; café', "1.200000", "17.1", "75207", "30.9", "345", "keep", 'cut at "SSL'],
    ["exp2", "larger", "0.000000", "0.0", "0", "0.0", "0", "crash", "out of memory"],
    ["exp3", '"quoted" start', "1.100000", "9.0", "75000", "30.0", "340", "discard", "lower, but thrown away"],
    ["exp4", "halve the batch", "1.125000", "10.6", "169830", "32.8", "778", "keep", ""],
]


def raw(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def sheet(rows, delimiter, **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def with_decimal_commas(rows):
    return [[cell.replace(".", ",") if 2 <= i <= 5 else cell for i, cell in enumerate(row)] for row in rows]


TABLE = [HEADER, *ROWS]
SAVED = {
    "crlf and mark": ("\ufeff" + raw(TABLE).replace("\n", "\r\n")).encode(),
    "old mac": raw(TABLE).replace("\n", "\r").encode(),
    "no last newline": raw(TABLE)[:-1].encode(),
    "utf-16": sheet(TABLE, "\t").encode("utf-16"),
    "all quoted": sheet(TABLE, ",", quoting=csv.QUOTE_ALL).encode(),
    "semicolons and decimal commas": ("sep=;\n" + sheet(with_decimal_commas(TABLE), ";")).encode(),
    "commas and decimal commas": sheet(with_decimal_commas(TABLE), ",").encode(),
    "title": sheet([["Results", "val_bpb", "", ""], [], *TABLE, [""] * 9], ",").encode(),
    "upper case": raw([[c.upper() for c in HEADER], *[[*r[:7], r[7].upper() + " ", r[8]] for r in ROWS]]).encode(),
    "other order": raw([row[::-1] for row in TABLE]).encode(),
    "line break in a cell": sheet([*TABLE[:-1], [*ROWS[-1][:8], "two\nlines"]], ",").encode(),
    "header again": raw([*TABLE[:3], HEADER, *TABLE[3:]]).encode(),
    "header in the middle": raw([*ROWS[:3], HEADER, *ROWS[3:]]).encode(),
    "header last": raw([["Results"], *ROWS, HEADER]).encode(),
    "long title": ("a line of notes\n" * 300 + raw(TABLE)).encode(),
    "joined to another order": (raw(TABLE[:3]) + raw([row[::-1] for row in [HEADER, *ROWS[2:]]])).encode(),
    "joined to a sheet": (
        raw(TABLE[:3]) + "\ufeff" + sheet([row[1::-1] + row[2:] for row in [HEADER, *ROWS[2:]]], ";")
    ).encode(),
    "joined with no line break": (raw(TABLE[:3])[:-1] + raw([row[::-1] for row in [HEADER, *ROWS[2:]]])).encode(),
}


def status_of(autoresearch, data):
    (autoresearch.cwd / "results.tsv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return autoresearch.json("status", "results.tsv")


def test_a_forks_file(autoresearch):
    answer = status_of(autoresearch, raw(TABLE))
    expected = {"experiments": 5, "skipped_lines": 0, "best_val_bpb": 1.125, "baseline_val_bpb": 1.25, "kept": 2}
    expected |= {"gain_percent": 10, "keep_percent": 50, "crashes": 1, "discarded": 1, "state": "unknown"}
    assert {key: answer[key] for key in expected} == expected
    assert [keep["description"] for keep in answer["runs"][0]["last_keeps"]] == [ROWS[1][1], ROWS[4][1]]
    text = autoresearch("status").stdout
    assert "1.125000 (exp4)" in text and "10.00%" in text and "halve the batch" in text


@pytest.mark.parametrize("form", SAVED)
def test_a_spreadsheet_changes_nothing(autoresearch, form):
    assert status_of(autoresearch, SAVED[form]) == status_of(autoresearch, raw(TABLE))


@pytest.mark.parametrize(
    ("name", "count", "best"),
    [
        ("01-karpathy-h100-5col.tsv", 126, 0.969686),
        ("03-karpathy-pr109-5col.tsv", 25, 1.452248),
        ("04-karpathy-pr71-5col.tsv", 20, 1.094873),
        ("05-cuda-fork-9col.tsv", 101, 1.142183),
        ("06-unified-10col.tsv", 12, 1.175187),
        ("07-unified-14col-skips.tsv", 133, 1.064306),
    ],
)
def test_real_files(autoresearch, shared, name, count, best):
    for command in ("status", "report"):
        answer = autoresearch.json(command, shared / "results" / name)
        assert (answer["experiments"], answer["best_val_bpb"], answer["skipped_lines"]) == (count, best, 0)


def test_text_in_an_unnamed_character_set_is_refused(autoresearch):
    (autoresearch.cwd / "log.csv").write_bytes(sheet(TABLE, ",").encode("cp1252"))
    message = autoresearch("status", "log.csv", status=1).stderr
    assert "log.csv" in message and "UTF-8" in message


def test_rows_under_a_header_of_other_figures_are_no_scores(autoresearch):
    other = [[*HEADER[:2], "val_loss", *HEADER[3:]], ["exp5", "x", "0.5", "1", "1", "1", "1", "keep", ""]]
    answer = status_of(autoresearch, raw(TABLE + other))
    assert (answer["experiments"], answer["best_val_bpb"], answer["skipped_lines"]) == (5, 1.125, 1)


def test_no_keep_stands_in_for_a_baseline_that_cannot_be_read(autoresearch):
    answer = status_of(autoresearch, raw(TABLE).replace("1.250000", "#VALUE!"))
    assert (answer["baseline_val_bpb"], answer["gain"], answer["kept"], answer["best_val_bpb"]) == (
        None,
        None,
        2,
        1.125,
    )


def test_joined_runs_keep_their_own_baselines(autoresearch):
    second = "commit\tval_bpb\tstatus\tdescription\na\t0.5\tkeep\tbaseline\nb\t0.49\tkeep\tdeeper\n"
    runs = status_of(autoresearch, raw(TABLE) + second)["runs"]
    assert [(run["experiments"], run["gain_percent"]) for run in runs] == [(5, 10), (2, 2)]


def test_broken_lines_are_counted(autoresearch):
    broken = "=== night two ===\nexp5\tbroken by\na newline\t0.5\t1\t1\t1\t1\tkeep\t\n"
    broken += "exp6\tpoint lost\t1.142.183\t1\t1\t1\t1\tkeep\t\nexp7\tnegative\t-1\t1\t1\t1\t1\tkeep\t\n"
    broken += "exp7b\tunreadable\t#VALUE!\t1\t1\t1\t1\tdiscard\t\n"
    unscored = "exp8\tx\tFAILED\t\t\t\t\tcrash\t\nexp9\tx\t0.000000\t0\t0\t0\t0\tskip\t\n"
    answer = status_of(autoresearch, raw(TABLE) + broken + unscored + "exp10\thalf written\t0.9")
    assert (answer["experiments"], answer["skipped_lines"], answer["best_val_bpb"]) == (7, 7, 1.125)
    assert "Skipped 7 broken lines" in autoresearch("status").stdout


def test_stray_quotes_swallow_no_row(autoresearch):
    lines = [
        "commit val_bpb status description",
        "a 1.0 keep base",
        'b 0.9 keep "open',
        "c 0.8 keep x",
        'd 2 discard 6"',
    ]
    answer = status_of(autoresearch, "\n".join(lines).replace(" ", "\t"))
    assert (answer["experiments"], answer["best_val_bpb"], answer["kept"]) == (4, 0.8, 2)


@pytest.mark.parametrize("command", ["status", "report", "compare"])
@pytest.mark.parametrize("data", [b"commit\tloss\tstatus\na\t1.0\tkeep\n", b"", b"\0\xff\x01" * 9, b"PK\3\4book"])
def test_no_score_column_is_refused_by_name(autoresearch, command, data):
    (autoresearch.cwd / "log.tsv").write_bytes(data)
    message = autoresearch(command, "log.tsv", status=1).stderr
    assert "log.tsv" in message and "val_bpb" in message


def test_escape_codes_stay_text(autoresearch):
    (autoresearch.cwd / "results.tsv").write_text(f"val_bpb\tstatus\tdescription\n2\tkeep\tx\n1\tkeep\t\x9b{HOSTILE}\n")
    for words in (["status"], ["status", "--json"]):
        text = autoresearch(*words).stdout
        assert "<script>" in text and not set(text) & set("\x1b\x07\x9b")


def test_tags_keep_their_own_baselines(autoresearch):
    first = Journal(autoresearch.cwd, tag="first")
    for score in (1.0, 0.9, 0):
        first.experiment(score)
    first.end((0.09, 0.01))
    second = Journal(autoresearch.cwd, tag="second", budget=60, max=10)
    for score in (2.0, 2.5, 1.5):
        second.experiment(score)
    answer = autoresearch.json("status")
    assert (answer["experiments"], answer["tag"], answer["best_val_bpb"]) == (6, "second", 1.5)
    assert [(run["state"], run["gain_percent"]) for run in answer["runs"]] == [("ended", 10), ("dead", 25)]
    assert answer["runs"][0]["held_out"]["confirmed"]
    assert autoresearch.json("status", "--tag", "first")["best_val_bpb"] == 0.9
    assert "3 of 10 experiments" in autoresearch("status").stdout
    assert "--tag second" in autoresearch("status", "--tag", "third", status=1).stderr


@pytest.mark.parametrize(("age", "state"), [(0, "running"), (3600, "dead")])
def test_a_folder_copied_from_another_machine(autoresearch, age, state):
    journal = Journal(autoresearch.cwd)
    (journal.dir / "tags/books").mkdir(parents=True)
    moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - age))
    heartbeat = {"version": 1, "alive": True, "host": "some-other-host", "last_updated": moment}
    (journal.dir / "tags/books/.runner_status.json").write_text(json.dumps(heartbeat))
    assert autoresearch.json("status")["state"] == state


def test_watch_sees_results_appear(autoresearch):
    with autoresearch.start("status", "--watch", "--json", "--interval", 0.1, stdout=subprocess.PIPE) as watcher:
        try:
            assert json.loads(watcher.stdout.readline())["experiments"] == 0
            journal = Journal(autoresearch.cwd)
            for score in (1.0, 0.5):
                journal.experiment(score)
                lines = zip(range(300), watcher.stdout, strict=False)
                assert any(json.loads(line)["best_val_bpb"] == score for _, line in lines)
        finally:
            watcher.kill()


def test_a_bad_file_in_a_lab_hides_no_other(autoresearch):
    Journal(autoresearch.cwd).experiment(1.0)
    (autoresearch.cwd / "results/other").mkdir()
    (autoresearch.cwd / "results/other/results.tsv").write_text("loss\n1\n")
    done = autoresearch("status")
    assert "1.000000 (exp0)" in done.stdout and "results/other/results.tsv: no val_bpb" in done.stderr
    assert "no val_bpb" in autoresearch("status", "results/other", status=1).stderr


def test_our_table_gives_the_journals_answer_and_leaves_another_alone(lab):
    lab.results.mkdir(parents=True)
    (lab.results / "results.tsv").write_text(raw(TABLE))
    lab.run("--llm", "none", "--judge", "strict", "--max", 2, real=True)
    assert (lab.results / "results.tsv").read_text() == raw(TABLE)
    ours, theirs = lab.program.json("status")["runs"]
    assert (theirs["experiments"], theirs["best_val_bpb"]) == (5, 1.125)
    path = lab.results / "results.autoresearch.tsv"
    assert lab.program.json("status", path)["runs"][0]["file"].endswith("journal.jsonl")
    table = lab.program.json("status", path.rename(lab.results / "copy.tsv"))
    keys = ["experiments", "tag", "state", "best_experiment", "kept", "discarded", "crashes"]
    assert [table[key] for key in keys] == [ours[key] for key in keys]
    assert table["best_val_bpb"] == pytest.approx(ours["best_val_bpb"], abs=1e-6)


def test_manual_runs_compare_only_under_one_protocol(lab):
    for steps, rate in ((4, 0.0001), (4, 0.04), (20, 0.04)):
        lab.program("train", *TINY, "--steps", steps, "--set", f"MATRIX_LR={rate}")
    scores = [float(row["val_bpb"]) for row in lab.rows()]
    short, long = lab.program.json("status")["runs"]
    assert [short["best_val_bpb"], long["best_val_bpb"]] == pytest.approx([min(scores[:2]), scores[2]], abs=1e-6)
    assert lab.program.json("report")["experiments"] == 1


def test_a_long_journal_is_read_whole_and_in_order(autoresearch):
    journal = long_night(autoresearch.cwd, 1500)
    lines = journal.path.read_text().splitlines(keepends=True)
    lines[3000:3000] = ["damaged\n", "\n", json.dumps({"v": 1, "kind": "unknown", "text": "x" * (2 << 20)}) + "\n"]
    journal.path.write_text("".join(lines) + '{"v":1,"kind":"verd')
    status = autoresearch.json("status")
    assert (status["experiments"], status["best_val_bpb"]) == (1500, journal.best_score)
    assert status["skipped_lines"] == 2  # a later kind of record is no damage
    journal.path.write_text("".join([*lines[:4000], '{"v":2}\n', *lines[4000:]]))
    assert "version 2" in autoresearch("status", status=1).stderr
