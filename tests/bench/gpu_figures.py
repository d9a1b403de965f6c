"""Takes the docs' GPU figures on this machine's card, and prints them as tables.

    python3 -m tests.bench.gpu_figures [PART]... --karpathy DIR --hyra DIR

The program is AUTORESEARCH_BIN, or build/autoresearch. Nothing else should be using the card. Every score is on
held-out rows, and is nan if the run repeated its text. With no PART it takes the first ten.

    Part         Seconds on an H100, about
    steps         40  Where a step goes, and the ops on a slow path
    rates        230  Sustained speed, energy and memory; with --karpathy, the ratios to karpathy/autoresearch
    fp8          170  `best` in FP8 and bf16 in equal time, over three seeds; one run more without `rates`
    recipe       100  The exported recipe of `best` against our trainer, with COMPILE=0 unless that is set
    portable      25  Hopper's kernels against the portable ones, from the same weights; free with `recipe`
    epilogues      5  tests/bench_epilogues, which must have been built beside the program
    formulas      35  What four examples add to a step
    start-up      25  With an empty cache and a full one, and the check of a new card
    equal-steps  140  The preset `hyra` against Hyra's code, from the same weights
    equal-time   200  `best` against Hyra's code
    examples     300  A step of every example
    presets      100  `best`, `hyra` and `autotrust` in equal time
    night        330  A new lab's first experiment
    caps          10  `best` with the card's memory capped at 8, 12 and 24 GiB
    built-in      40  The kernel search's built-in matmul, tuned at 27 shapes, against cuBLASLt and the trainer's

The peers' times are with a full TORCHINDUCTOR_CACHE_DIR. Compiling adds a minute or two to each.

The script neither fetches nor builds a peer. docs/best.md says how to set up Hyra's. The folder of --karpathy holds the
train.py of karpathy/autoresearch, unchanged, and two modules for it to import, which `recipe` uses too:

    prepare.py  The names of the original's, over the rows in the folder $ROWS (docs/data.md, "Tokens and rows"). It
                gives train.npy in order, scores 2,097,152 tokens of val.npy by token_bytes_exact.npy, going round if
                there are fewer, and takes TIME_BUDGET from $BUDGET.
    kernels.py  Only where FlashAttention-3 cannot be had: a get_kernel() whose flash_attn_interface.flash_attn_func
                calls another attention with windows. The docs' figures use cuDNN's.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.bench import record_figures, score_figures, speed_figures
from tests.bench.figures import PROGRAM, Bench

USUAL = {
    "steps": speed_figures.steps,
    "rates": speed_figures.rates,
    "fp8": score_figures.fp8,
    "recipe": score_figures.recipe,
    "portable": score_figures.portable,
    "epilogues": speed_figures.epilogues,
    "formulas": speed_figures.formulas,
    "start-up": speed_figures.start_up,
    "equal-steps": record_figures.equal_steps,
    "equal-time": record_figures.equal_time,
}
PARTS = USUAL | {
    "examples": speed_figures.examples,
    "presets": record_figures.presets,
    "night": record_figures.night,
    "caps": speed_figures.caps,
    "built-in": speed_figures.built_in_kernel,
}
PEERS = {"recipe": "karpathy", "equal-steps": "hyra", "equal-time": "hyra"}


def folder_of_peer(text: str) -> Path:
    if not Path(text, "train.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} has no train.py")
    return Path(text).resolve()


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(USUAL))
    parser.add_argument("--dataset", default="code", help="for what is timed")
    parser.add_argument("--prose", default="prose", help="for scores at equal steps, which are chaotic on code")
    parser.add_argument("--seconds", type=float, default=30, help="of each training in rates, fp8 and presets")
    parser.add_argument("--steps", type=int, default=120, help="of each training on --prose")
    parser.add_argument("--karpathy", type=folder_of_peer, metavar="DIR")
    parser.add_argument("--hyra", type=folder_of_peer, metavar="DIR")
    parser.add_argument(
        "--hyra-rows", type=int, nargs=2, default=[2**22, 7_000_000], help="its largest tables that fit"
    )
    parser.add_argument("--hyra-seconds", type=float, default=90, help="of equal-time, or as many as one epoch allows")
    parser.add_argument("--hyra-seeds", type=int, nargs="+", default=[42, 43], help="of equal-steps")
    parser.add_argument("--log", type=Path, help="a file to which every run's result is added, as a line of JSON")
    options = parser.parse_args()
    for part in options.parts:
        if part not in PARTS:
            parser.error(f"there is no part {part}; use {', '.join(PARTS)}")
        if part in PEERS and not getattr(options, PEERS[part]):
            parser.error(f"{part} needs --{PEERS[part]}")
    return options


def main() -> None:
    options, failed = read_options(), []
    subprocess.run([PROGRAM, "hardware"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options, folder)
        for part in options.parts:
            start = time.monotonic()
            try:
                PARTS[part](bench)
            except Exception:  # the other parts are still worth their time
                traceback.print_exc()
                failed.append(part)
            print(f"\n({part} took {time.monotonic() - start:.0f} s)", flush=True)
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
