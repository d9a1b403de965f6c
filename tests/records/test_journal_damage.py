"""A damaged line of the journal costs that line alone."""

import json
import re
import shutil

import pytest

from tests.agent.lab import TINY, ideas
from tests.support.llm_server import LlmServer

DAMAGE = {
    "first byte": lambda line: b"X" + line[1:],
    "a digit": lambda line: re.sub(rb'("v":)1', rb"\g<1>3", line, count=1),
    "NUL bytes": lambda line: b"\0" * len(line),
    "cut short": lambda line: line[:40],
}


@pytest.fixture
def night(lab):
    """The lines of a baseline, a keep, a discard and another keep."""
    lab.options += ["--judge", "strict", "--llm-share", 1]
    with LlmServer(ideas("gain=0.1", "gain=-0.1", "gain=0.2")) as server:
        lab.run("--max", 4, env=server.anthropic_env)
    return (lab.results / "journal.jsonl").read_bytes().splitlines(keepends=True)


def index_of(lines, kind, number=None):
    return next(i for i, line in enumerate(map(json.loads, lines)) if (line["kind"], line.get("exp")) == (kind, number))


def write(lab, lines, at, line):
    (lab.results / "journal.jsonl").write_bytes(b"".join([*lines[:at], line, *lines[at + 1 :]]))


def seen(lab):
    status = lab.program.json("status")
    return status["experiments"], status["best_val_bpb"], status["skipped_lines"]


def test_readers_see_the_rest_whichever_line_is_damaged(lab, night):
    # Nothing later speaks of these two verdicts.
    expected = {index_of(night, "verdict", 2): (3, 0.7, 1), index_of(night, "verdict", 3): (3, 0.9, 1)}
    for at, line in enumerate(night):
        damage = list(DAMAGE.values())[at % len(DAMAGE)]
        write(lab, night, at, damage(line))
        assert seen(lab) == expected.get(at, (4, 0.7, 1)), line

    at = index_of(night, "verdict", 3)
    write(lab, night, at, night[at][:-1])
    assert seen(lab) == (4, 0.7, 0)
    at = index_of(night, "training", 3)
    write(lab, night, at, night[at].replace(b'"val_bpb":0.7', b'"val_bpb":0.1'))
    assert seen(lab) == (4, 0.7, 1)


def test_a_journal_without_checksums_loses_no_more(lab, night):
    plain = [{k: v for k, v in json.loads(line).items() if k not in ("crc", "result", "elapsed")} for line in night]
    lines = [json.dumps(record, separators=(",", ":")).encode() + b"\n" for record in plain]
    for place in [("start",), ("experiment", 1), ("training", 1), ("verdict", 1), ("training", 2)]:
        write(lab, lines, index_of(lines, *place), b"damaged\n")
        assert seen(lab) == (4, 0.7, 1), place


def test_a_resume_carries_on_from_any_kind_of_damage(lab, night):
    refs, rows = lab.git("for-each-ref"), lab.rows()
    for place in [("start",), ("experiment", 0), ("experiment", 3), ("training", 3), ("verdict", 3)]:
        write(lab, night, index_of(night, *place), b"\n" if place == ("start",) else b'{"damaged\n')
        if place == ("start",):
            assert "would not compare" in lab.run("--max", 4, "--seed", 1, status=1).stderr
        assert "best: exp3, val_bpb 0.700000" in lab.run("--max", 4).stdout
        assert lab.git("for-each-ref") == refs and len(lab.calls()) == 4
        assert lab.rows() == rows and not lab.rows("results.autoresearch.tsv"), place


def test_no_number_is_used_twice_when_lines_are_gone(lab, night):
    refs = set(lab.git("for-each-ref", "refs/autoresearch/text/exp*").splitlines())
    (lab.results / "journal.jsonl").write_bytes(b"".join(night[: index_of(night, "verdict", 1) + 1]))
    shutil.rmtree(lab.results / "experiments/exp3")
    lab.run("--max", 3)
    assert [row["exp"] for row in lab.rows("results.autoresearch.tsv")] == ["exp0", "exp1", "exp4"]
    lab.git("merge-base", "--is-ancestor", "autoresearch/text", "refs/autoresearch/text/exp1")

    (lab.results / "journal.jsonl").unlink()
    lab.program("train", *TINY, "--steps", 1)
    lab.run("--max", 1, "--tag", "again")
    assert [row["exp"] for row in lab.rows("results.autoresearch.tsv")] == ["exp5", "exp6"]
    assert len(lab.rows()) == 4 and len(lab.rows("results.autoresearch.tsv.1")) == 3
    assert refs < set(lab.git("for-each-ref").splitlines())


def test_a_step_of_the_wall_clock_spends_no_hours(lab, night):
    records = [{k: v for k, v in json.loads(line).items() if k != "crc"} for line in night]
    for record, hours in zip(records[3:], [10] * 3 + [-10] * 3 + [20] * len(records), strict=False):
        record["time"] += 3600 * hours
    (lab.results / "journal.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    assert 0 < lab.program.json("status")["runs"][0]["seconds"] == pytest.approx(records[-1]["elapsed"], abs=0.1)
    summary = json.loads(lab.run("--max", 5, "--max-hours", 8, "--json").stdout)
    assert (summary["ending"], summary["total"]) == ("reached --max", 5)
    assert lab.records("end")[-1]["elapsed"] > records[-1]["elapsed"]
