"""Prints the full-length trainings of a search study's nights, for tests/agent/test_early_stop.c to replay.

    python3 -m tests.bench.record_curves WORK_DIR/ours/seed{16..20} > tests/agent/screened_runs.jsonl

WORK_DIR is that of `tests.bench.search_study --first-seed 16`, which searches with early stopping off.
"""

import argparse
import json
from pathlib import Path

from tests.bench.small_lab import DATASET


def night_of(lab: Path) -> list[dict]:
    results = lab / "results" / DATASET
    records = [json.loads(line) for line in (results / "journal.jsonl").read_text().splitlines()]
    runs = []
    for verdict in (record for record in records if record["kind"] == "verdict"):
        trainings = [record for record in records if record["kind"] == "training" and record["exp"] == verdict["exp"]]
        path = results / f"experiments/exp{verdict['exp']}/curve.json"
        runs.append(
            {
                "status": verdict["status"],
                "val_bpb": round(trainings[0].get("val_bpb", 0), 6),
                "noise": round(verdict.get("noise", 0), 6),
                "trainings": len(trainings),
                "curve": json.loads(path.read_text())["brief"] if path.exists() else [],
            }
        )
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labs", type=Path, nargs="+")
    for lab in parser.parse_args().labs:
        for run in night_of(lab):
            print(json.dumps(run, separators=(",", ":")))


if __name__ == "__main__":
    main()
