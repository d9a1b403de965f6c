"""The parts of gpu_figures that time our trainer."""

import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from statistics import mean

from tests.bench.figures import BEST, PORTABLE, PROGRAM, ROOT, Bench, Result, header, row, speed

ORIGINAL_STEP_TOKENS = 524_288
MODELS = {
    "`original`": (("--preset=original",), None),
    "`original` in FP8": (("--preset=original", "--set=FP8=1"), None),
    "`original`, portable": (("--preset=original",), PORTABLE),
    "`tuned`": (("--preset=tuned",), None),
    "`best`": ((*BEST, "--set=FP8=1"), None),
}
FORMULAS = ["xielu", "relu2-threshold", "head-norm", "convolution"]
# A profile's row belongs to the pattern that matches earliest in its label, so a matmul keeps what is fused into it.
WORK = {
    "Attention backward": r"attention (backward|delta)|delta",
    "The attention output's matmuls": r"attention out",
    "Attention forward": r"attention",
    "qkv's matmuls": r"d?qkv|gains|q, k",
    "The MLPs' matmuls": r"mlp",
    "The head's matmuls": r"head\b|loss",
    "Norm and mix": r"norm|mix",
    "Quantising": r"quantise|scale",
    "Tables and gates": r"table|embed|gate|lookup",
    "Formulas": r"formula|compute",
    "Optimisers": r"optimiser|orthogonalise|n-gram|rule|gradient",
}
REST = "The rest"


def rate_row(name: str, got: Result, peer: Result | None) -> None:
    ratio = f"{got['tokens_per_second'] / peer['tokens_per_second']:.2f}" if peer else ""
    step_ms = got.get("step_ms") or 1e3 * got["training_seconds"] / got["num_steps"]
    joules = f"{got['joules_per_step']:.1f}" if "joules_per_step" in got else ""
    use = f"{got['mfu_percent']:.1f}%" if got["mfu_percent"] else "", f"{got['peak_vram_mb']:,.0f}"
    row(name, speed([got]), ratio, f"{step_ms:.1f}", joules, *use, f"{got['val_bpb_exact']:.4f}")


def rates(bench: Bench) -> None:
    """The peer comes after the first of ours, so that it meets a card that is as warm."""
    dataset, seconds, peer = bench.options.dataset, bench.options.seconds, None

    def ours(name: str) -> Result:
        words, env = MODELS[name]
        return bench.train(dataset, *words, "--budget", seconds, env=env)

    first = ours("`original`")
    title = f"{seconds:g} s of {dataset}"
    header(title, "Tokens/s", "Against karpathy's", "Step, ms", "Step, J", "MFU", "Memory, MB", "val_bpb")
    try:
        if bench.options.karpathy:
            rows = bench.export_rows(dataset, first["tokens_per_second"] * seconds + 16 * ORIGINAL_STEP_TOKENS)
            peer = bench.train_peer(bench.options.karpathy, ORIGINAL_STEP_TOKENS, ROWS=rows, BUDGET=seconds)
            peer["step_ms"] = 1e3 * ORIGINAL_STEP_TOKENS / peer["tokens_per_second"]
            rate_row("karpathy/autoresearch", peer, peer)
    finally:  # ours are wanted even if the peer fails
        for name in MODELS:
            rate_row(name, ours(name), peer if "original" in name else None)


def work_of(label: str) -> str:
    found = {work: match.start() for work, words in WORK.items() if (match := re.search(rf"\b({words})", label))}
    return min(found, key=lambda work: found[work], default=REST)


def steps(bench: Bench) -> None:
    results = {name: bench.bench(*words, "--steps", 6, env=env) for name, (words, env) in MODELS.items()}
    ops: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for name, result in results.items():
        for op in result["ops"]:
            ops[work_of(op["op"]), name].append(op)
    header("Work", *MODELS)
    for work in [*WORK, REST]:
        sums = [[sum(op.get(key, 0) for op in ops[work, name]) for key in ("ms", "limit_ms")] for name in MODELS]
        if any(ms for ms, _ in sums):
            row(work, *(f"{ms:.1f} / {limit:.1f}" if ms else "" for ms, limit in sums))
    row("A whole step", *(f"{result['step_ms']:.1f}" for result in results.values()))
    print()
    for name, result in results.items():
        slow = [f"{op['op']}, {op['ms']:.1f} ms ({op['slow_path']})" for op in result["ops"] if "slow_path" in op]
        print(f"Slow paths of {name}: {'; '.join(slow) or 'none'}.")
    if rest := sorted({op["op"] for name in MODELS for op in ops[REST, name]}):
        print(f"{REST}: {', '.join(rest)}.")


def epilogues(_: Bench) -> None:
    print(flush=True)
    subprocess.run([PROGRAM.parent / "tests/bench_epilogues"], check=True)


def compile_ahead(bench: Bench, patches: Iterable[str]) -> None:
    """Side by side, in small batches. A deterministic run times no kernel, so none is tuned on a shared card."""
    small = ["--preset=original", "--deterministic", "--set=TOTAL_BATCH_SIZE=8192", "--steps", 1]
    with ThreadPoolExecutor(8) as pool:
        for patch in patches:
            pool.submit(bench.bench, *small, patch=patch)


def formulas(bench: Bench) -> None:
    """Between two runs with no patch, which show how far the clocks drift."""
    compile_ahead(bench, FORMULAS)
    times = defaultdict(list)
    for patch in ["", *FORMULAS, ""]:
        times[patch].append(bench.bench("--preset=original", "--steps", 6, patch=patch)["step_ms"])
    header("Example", "Step, ms", "Cost")
    for patch, each in times.items():
        cost = f"{mean(each) / mean(times['']) - 1:+.1%}" if patch else ""
        row(f"`{patch}`" if patch else "None", ", ".join(f"{ms:.1f}" for ms in each), cost)


def start_up(bench: Bench) -> None:
    header("Start-up, s", "Empty cache", "Of which the card's check", "From the cache")
    for name in "`original`", "`best`":
        env = {"AUTORESEARCH_CACHE": tempfile.mkdtemp(dir=bench.folder)}
        first, second = (bench.run("bench", *MODELS[name][0], "--steps", 1, env=env) for _ in range(2))
        checks = re.findall(r"^Checked the card's kernels.* in ([\d.]+) s", first["stderr"], re.MULTILINE)
        row(name, f"{first['setup_seconds']:.1f}", ", ".join(checks), f"{second['setup_seconds']:.1f}")


def caps(bench: Bench) -> None:
    header("Cap, in GiB", "Weights", "`peak_vram_mb`")
    for cap in 8, 12, 24:
        got = bench.train(bench.options.dataset, *BEST, "--steps", 2, env={"AUTORESEARCH_GPU_MEMORY_GIB": str(cap)})
        row(cap, f"{got['num_params_M']:,.0f}M", f"{got['peak_vram_mb']:,.0f}")
        if got["peak_vram_mb"] > 1024 * cap:
            raise RuntimeError(f"it used more than {cap} GiB")


def built_in_kernel(bench: Bench) -> None:
    tasks = [f"product:{m}x{n}x{k}" for m, n, k in product([64, 512, 4096], repeat=3)]
    print(flush=True)
    subprocess.run([PROGRAM, "kernels", "search", *tasks, "--llm=none", "--no-tools"], cwd=bench.lab(""), check=True)
    subprocess.run([PROGRAM, "kernels", "bench", *tasks], cwd=bench.lab(""), check=True)


def examples(bench: Bench) -> None:
    patches = sorted(path.stem for path in (ROOT / "examples").glob("*.patch"))
    compile_ahead(bench, patches)
    header("Example", "Step, ms")
    for patch in ["", *patches, ""]:
        try:
            row(patch or "None", f"{bench.bench('--preset=original', '--steps', 3, patch=patch)['step_ms']:.0f}")
        except RuntimeError as error:
            row(patch, error)
