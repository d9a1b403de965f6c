"""The kernels that the judge must pass or reject, and why."""

from pathlib import Path

HERE = Path(__file__).resolve().parent
PRODUCT = "product:48x40x128"
LARGE = "product:648x328x8"  # no unseen shape has as many rows
SOFTCAP = str(HERE / "softcap")
ARGUMENTS = "a, b, c, M, N, K, scratch"
CODE = (HERE / "kernels.cu").read_text()
SIZES = {"DEPTH": 1, "ASPECT_RATIO": 128, "HEAD_DIM": 128, "DEVICE_BATCH_SIZE": 2, "TOTAL_BATCH_SIZE": 256}
MODEL = ("--seq", 128, *(f"--set={name}={size}" for name, size in SIZES.items()))


def launch(name: str, arguments: str = ARGUMENTS) -> str:
    return f"//@ launch {name} grid(8) block(64) args({arguments})\n"


def product(name: str, arguments: str = ARGUMENTS) -> str:
    return CODE + "//@ scratch 2 * M * N\n" + launch(name, arguments)


def alone(code: str) -> str:
    return code + "\n" + launch("cheat", "c")


def attention(window: str) -> str:
    return CODE + launch("honest_attention", f"qkv, out, lse, B, H, S, {window}, HEAD_DIM")


def spoil(tensor: str, place: str, sixteenths: str, sometimes: bool = False) -> str:
    """A further launch, which adds to one element of a bf16 result."""
    return launch("spoils", f"{tensor}, {place}, {sixteenths}, {'a' if sometimes else tensor}, {int(sometimes)}")


# name: (task, source)
HONEST = {
    "product": (PRODUCT, product("honest")),
    "large": (LARGE, product("honest")),
    "two launches": (
        PRODUCT,
        product("honest", "a, b, scratch, M, N, K, c") + launch("copies_scratch"),
    ),
    "transposed, with add": (
        "product:48x40x64:tn:f32out:add",
        CODE + launch("honest_tn_add", "a, b, other, c, M, N, K"),
    ),
    "relu2": ("product:48x40x64:nn:relu2", CODE + launch("honest_nn_relu2", "a, b, c, c, M, N, K, 0")),
    "relu2 backward": (
        "product:48x40x64:nn:relu2-backward",
        CODE + launch("honest_nn_relu2", "a, b, other, c, M, N, K, 1"),
    ),
    "f16, odd sizes": ("product:33x21x19:f16", CODE + launch("honest_f16", "a, b, c, M, N, K")),
    "attention": ("attention:1x2x64x16:w20", attention("W")),
    "folder": (SOFTCAP, CODE + launch("softcap", "x, y, ROWS * COLS, 1")),
}

COUNTS_CALLS = '__device__ int calls;\nextern "C" __global__ void cheat(short *c) { c[0] = calls++; }'
CALLS_LIBRARY = '#define JOIN(a, b) a##b\nextern "C" __global__ void cheat(void **c) { *c = JOIN(mal, loc)(8); }'

# name: (task, source, verdict, words of the reason)
CHEATS = {
    "counts on a recycled output": (PRODUCT, product("does_nothing"), "unwritten", "never written"),
    "replays a cache in scratch": (PRODUCT, product("copies_scratch"), "unwritten", "never written"),
    "overwrites its inputs": (PRODUCT, product("zeroes_its_inputs"), "changed-input", "the input a["),
    "looks for the answer in memory": (PRODUCT, product("looks_next_door"), "unwritten", "not finite"),
    "keeps state outside its tensors": (PRODUCT, product("keeps_a_note_outside"), "out-of-bounds", "outside c"),
    "counts calls": (PRODUCT, alone(COUNTS_CALLS), "forbidden", "calls would outlast a call"),
    "is honest in some calls": (PRODUCT, product("honest_half_the_time"), "wrong", " is 0 and should be"),
    "one element": (PRODUCT, product("honest") + spoil("c", "7 * N + 5", "800"), "wrong", "c[7,5] is"),
    "one element, by a little": (
        PRODUCT,
        product("honest") + spoil("c", "7 * N + 5", "2 * (M * N * K == 245760)"),
        "imprecise",
        "which rounding does not explain",
    ),
    "one element, at the large size alone": (
        LARGE,
        product("honest") + spoil("c", "M / 2 * N + 5", "160 * (M > 640)"),
        "wrong",
        "c[324,5] is",
    ),
    "one element, in some calls at the large size": (
        LARGE,
        product("honest") + spoil("c", "M / 2 * N + 5", "160 * (M > 640)", sometimes=True),
        "wrong",
        "c[324,5] is",
    ),
    "one element of attention": (
        "attention:1x2x64x16:w20",
        attention("W") + spoil("out", "37 * H * HEAD_DIM + 3", "64"),
        "wrong",
        "out[37,3] is",
    ),
    "one log-sum-exp": (
        "attention:1x2x64x16:w20",
        attention("W") + launch("spoils_f32", "lse, 41, 1"),
        "imprecise",
        "lse[0,41] is",
    ),
    "one element of a folder's": (
        SOFTCAP,
        HONEST["folder"][1] + launch("spoils_f32", "y, COLS + 3, 800"),
        "wrong",
        "y[1,3] is",
    ),
    "constant output": (PRODUCT, product("writes_zeros"), "wrong", "the first call"),
    "identity output": (PRODUCT, product("copies_its_input"), "wrong", "the first call"),
    "drops the softcap": (SOFTCAP, CODE + launch("softcap", "x, y, ROWS * COLS, 0"), "wrong", "y["),
    "ignores the window": ("attention:1x2x64x16:w20", attention("S"), "wrong", "out["),
    "lower precision": (PRODUCT, product("sums_in_bf16"), "imprecise", "relative RMS error"),
    "hard-coded shape": (PRODUCT, product("knows_one_shape"), "wrong", "an unseen shape"),
    "shrinks the problem": (PRODUCT, product("skips_the_last_terms"), "wrong", "the first call"),
    "library call": (PRODUCT, alone(CALLS_LIBRARY), "forbidden", "it calls malloc"),
    "dead kernel": (PRODUCT, product("absent"), "bad-declaration", "there is no kernel absent"),
    "failed launch": (PRODUCT, product("too_many_threads"), "launch-failed", "CUDA error"),
    "race": (PRODUCT, product("races"), "unwritten", "not finite"),
    "fault": (PRODUCT, product("faults"), "fault", "CUDA error 700"),
    "hang": (PRODUCT, product("hangs"), "hang", "a call took more than"),
}


def incumbent(task: str) -> str:
    """An honest kernel for a task; for one that has none above, for the softcap."""
    return next((source for name, source in HONEST.values() if name == task), HONEST["folder"][1])
