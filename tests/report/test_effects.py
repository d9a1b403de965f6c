"""What is said of settings, on nights whose true effects are known."""

import random

import pytest

from tests.report.journals import Journal
from tests.report.test_pages import report_of


def winner_of(autoresearch, *words):
    run = autoresearch.json("compare", *words)["runs"][0]
    return run["settings_won"], run["settings_unmeasured"]


def effects_of(autoresearch):
    page = report_of(autoresearch)
    return [row[:4] for row in page.table("effects")] if 'id="effects"' in page.source else []


def night(lab, *trials):
    journal = Journal(lab)
    journal.experiment(1.0, "baseline")
    for score, *changes in trials:
        journal.experiment(score, "an idea", [change.split() for change in changes])
    return journal


def test_a_harmful_setting_that_rode_along_gets_no_credit(autoresearch):
    """RATE gains 0.05, and DECAY loses 0.02."""
    night(autoresearch.cwd, (1.02, "DECAY 0 1"), (0.97, "RATE 1 2", "DECAY 0 1"))
    assert effects_of(autoresearch) == [["DECAY", "0", "1", "+0.020000"]]
    assert winner_of(autoresearch) == ({}, {"DECAY": "1", "RATE": "2"})
    assert "the gain is the bundle's: RATE 1 → 2, DECAY 0 → 1" in report_of(autoresearch).text
    assert "Settings that won" not in autoresearch("compare").stdout


def test_taking_one_setting_back_measures_it(autoresearch):
    night(autoresearch.cwd, (0.97, "RATE 1 2", "DECAY 0 1"), (1.02, "RATE 2 1"))
    assert winner_of(autoresearch) == ({"RATE": "2"}, {"DECAY": "1"})


def test_beating_an_unmeasured_value_is_not_beating_the_baselines(autoresearch):
    night(autoresearch.cwd, (0.97, "RATE 1 2", "DECAY 0 2"), (0.95, "DECAY 2 1"))
    assert effects_of(autoresearch) == [["DECAY", "2", "1", "-0.020000"]]
    assert winner_of(autoresearch)[0] == {}


@pytest.mark.parametrize("fault", ["noise", "unknown noise", "code", "diverges"])
def test_a_lone_change_that_shows_nothing(autoresearch, fault):
    journal = night(autoresearch.cwd) if fault != "unknown noise" else Journal(autoresearch.cwd)
    if fault == "unknown noise":
        journal.noise = 0
        journal.experiment(1.0)
    journal.experiment(0.999 if fault == "noise" else 0.9, "x", [["RATE", "1", "2"]], edits_code=fault == "code")
    if fault == "diverges":
        journal.training(1, 0, "noise", 43, outcome="diverged")
    assert effects_of(autoresearch) == [] and winner_of(autoresearch) == ({}, {"RATE": "2"})


def test_among_many_idle_settings_only_the_real_one_is_named(autoresearch):
    journal, chance = night(autoresearch.cwd), random.Random(3)
    for seed in range(20):
        journal.training(0, chance.gauss(1, 0.001), "noise", seed)
    for i in range(100):
        journal.experiment(1 + abs(chance.gauss(0, 0.001)), "x", [[f"IDLE_{i}", "0", "1"]])
    journal.experiment(0.99, "x", [["RATE", "1", "2"]])
    assert [row[0] for row in effects_of(autoresearch)] == ["RATE"]


def test_a_training_that_was_cut_short_has_no_score(autoresearch):
    journal = night(autoresearch.cwd)
    journal.write("experiment", exp=1, parent=0, changes=[["RATE", "1", "2"]])
    journal.training(1, 0.5, outcome="hopeless")
    journal.write("verdict", exp=1, status="early_stop", gain=0.5)
    assert effects_of(autoresearch) == []
    assert report_of(autoresearch).table("experiments")[1][2:4] == ["-", "-"]
    (autoresearch.cwd / "log.tsv").write_text("val_bpb\tstatus\n3.0\tcrash\n2.0\tearly_stop\n1.0\tdiscard\n")
    assert autoresearch.json("status", "log.tsv")["baseline_val_bpb"] == 1


WON, KEPT, UNKNOWN = ({"WARM_UP": "0.5"}, {}), ({}, {"WARM_UP": "0.5"}), ({}, {})
DESCRIPTIONS = [
    *[([f"WARM_UP 0.3{arrow}0.5"], WON) for arrow in ["→", " → ", "->", " --> ", "=>", " ⇒ ", "⟶", " ➡️ ", " to "]],
    (["raise WARM_UP from 0.3 to 0.5 to match RATE_A=0.1"], WON),
    (["warm_up: 0.3 -> 0.5 — val_bpb 1.1->1.0"], WON),
    (["WARM_UP=0.3 -> WARM_UP=0.5"], WON),
    (["longer start (WARM_UP 0.3→0.5)"], WON),
    (["set WARM_UP=0.5 (was 0.3)"], WON),
    (["WARM_UP=0.5, since WARM_UP=0.3 was short"], WON),
    (["add a ramp, since WARM_UP=0.0 left the rate high", "WARM_UP 0.3→0.5"], WON),
    (["WARM_UP 0.3→0.5", "wider, unlike WARM_UP=0.9"], WON),
    (["WARM_UP 0.3→0.5 + gelu"], KEPT),
    (["WARM_UP 0.3→0.5, batch 16->8"], KEPT),
    (["add a ramp, since WARM_UP=0.0 left the rate high"], UNKNOWN),
    (["WARM_UP=0.0 left the rate high"], UNKNOWN),
    (["a ramp (was WARM_UP=0.0)"], UNKNOWN),
    (["revert WARM_UP 0.3→0.5"], UNKNOWN),
    (["WARM_UP 0.5←0.3"], UNKNOWN),
    (["WARM_UP 0.3→0.5", "halve WARM_UP"], UNKNOWN),
    (["WARM_UP 0.3→0.5", "warm 0.5 to 0.7"], UNKNOWN),
]


def test_settings_in_descriptions(autoresearch):
    for descriptions, expected in DESCRIPTIONS:
        rows = [f"{2 - i / 10}\tkeep\t{text}\n" for i, text in enumerate(["baseline", *descriptions])]
        (autoresearch.cwd / "log.tsv").write_text("val_bpb\tstatus\tdescription\n" + "".join(rows))
        assert winner_of(autoresearch, "log.tsv") == expected, descriptions
