"""Records real searches on the CPU, with early stopping off, for tests/agent/test_early_stop.c to replay.

    python3 -m tests.bench.record_curves WORK_DIR FIRST_SEED LAST_SEED > tests/agent/recorded_runs.jsonl

Every range is searched, shape and batch included, against a budget of processor time. The judge is the strict one,
which keeps the most runs and so gives early stopping the most chances to drop one.
"""

import argparse
import json
import shlex
import subprocess
from pathlib import Path

from tests.bench.small_lab import SmallLab

PROTOCOL = ["--budget", "1.5", "--seq", "64", "--eval-tokens", "16384"]
EXPERIMENTS = 21


def on_processor_time(work: Path) -> list[str]:
    library = work.resolve() / "cpu_clock.so"
    subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("cpu_clock.c"), "-o", library], check=True)
    return ["--launcher", shlex.join(["env", f"LD_PRELOAD={library}"]), "--timeout", "3600"]


def print_runs(lab: SmallLab, tag: str) -> None:
    scores = {record["exp"]: record.get("val_bpb", 0) for record in lab.journal(tag, "training")}
    for verdict in lab.journal(tag, "verdict"):
        path = lab.results / f"experiments/exp{verdict['exp']}/curve.json"
        curve = json.loads(path.read_text())["brief"] if path.exists() else []
        run = {"status": verdict["status"], "val_bpb": round(scores[verdict["exp"]], 6), "curve": curve}
        print(json.dumps(run, separators=(",", ":")), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("last_seed", type=int)
    parser.add_argument("--program", type=Path, default=Path("build/autoresearch"))
    arguments = parser.parse_args()
    lab = SmallLab(arguments.program, arguments.work)
    options = [*PROTOCOL, *on_processor_time(arguments.work), "--max", str(EXPERIMENTS), "--judge", "strict"]
    for seed in range(arguments.first_seed, arguments.last_seed + 1):
        lab.search(f"seed{seed}", *options, "--seed", seed)
        print_runs(lab, f"seed{seed}")


if __name__ == "__main__":
    main()
