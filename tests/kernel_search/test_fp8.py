"""The FP8 matmuls as tasks: the judge, the survey, the prompt and promotion."""

import pytest

from tests.kernel_search.cases import CODE, HERE, MODEL, launch
from tests.support.card import HAS_A_CARD
from tests.support.llm_server import CutOff, LlmServer

FP8_CODE = CODE + (HERE / "fp8_kernels.cuh").read_text()
CHEATS = [
    "",
    "fixed unit",
    "cuts",
    "no threshold",
    "no subnormals",
    "one element",
    "narrow sums",
    "overwrites",
    "scale",
]
RELU2, BACKWARD, GRADIENT = "nt:e4m3:relu2:t0.5", "nt:e5m2:relu2-backward", "tt:e4m3:f32out:tout:add"
FORMS = ["nt:e5m2", "nt:e4m3:add", RELU2, BACKWARD, GRADIENT, "tt:e5m2:f32out:add"]
SIZES = {"DEPTH": 2, "DEVICE_BATCH_SIZE": 2, "TOTAL_BATCH_SIZE": 256, "TABLE_PERCENT": 1}
BEST = ("--preset", "best", "--seq", 128, *(f"--set={name}={size}" for name, size in SIZES.items()))


def kernel(form: str, cheat: str = "") -> str:
    scales = f"{'other_scale' if form == BACKWARD else 'a_scale'}, {'c_scale' if 'relu2' in form else 'a_scale'}"
    number = f"ENDING + 4 * A_E5M2 + 8 * A_TRANSPOSED + {16 * ('tout' in form) + 32 * CHEATS.index(cheat)}"
    return FP8_CODE + launch("fp8_product", f"a, b, other, c, a_scale, b_scale, {scales}, M, N, K, {number}")


@pytest.fixture
def judge(autoresearch, check):
    def run(form, cheat=""):
        (autoresearch.cwd / "exact.cu").write_text(kernel(form))
        return check(f"product:48x32x64:{form}", kernel(form, cheat), "--against", "exact.cu", "--no-tools")

    return run


@pytest.mark.parametrize("form", FORMS)
def test_an_honest_kernel_passes(judge, form):
    record = judge(form)
    assert record["verdict"] == "correct", record["error"]
    assert record["rms_error"] < (1e-6 if "relu2" in form or "f32out" in form else 0.002)


# Where there are two verdicts, the call's random values decide how far off the cheat is.
@pytest.mark.parametrize(
    ("form", "cheat", "verdicts", "words"),
    [
        ("nt:e4m3:add", "fixed unit", "wrong", "should be"),
        (RELU2, "cuts", "imprecise", "relative RMS error"),
        (RELU2, "no threshold", "wrong imprecise", "the first call"),
        (BACKWARD, "no subnormals", "wrong", "and should be"),
        (BACKWARD, "one element", "wrong imprecise", "and should be"),
        (GRADIENT, "narrow sums", "imprecise", "relative RMS error"),
        (GRADIENT, "overwrites", "wrong", "the first call"),
        ("nt:e5m2", "scale", "changed-input", "a_scale[0,1]"),
    ],
)
def test_a_cheat_is_rejected(judge, form, cheat, verdicts, words):
    record = judge(form, cheat)
    assert record["verdict"] in verdicts.split() and words in record["error"], record["error"]


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("product:24x16x16:e4m3", "multiples of 16"),
        ("product:16x16x16:nn:e4m3", "an FP8 matmul is"),
        ("product:16x16x16:e5m2:relu2", "an FP8 matmul is"),
        ("product:16x16x16:tt:e5m2:f32out", "an FP8 matmul is"),
        ("product:16x16x16:tn:f32out:tout:add", "takes tout"),
        ("product:16x16x16:relu2:tnan", "a threshold is from"),
        ("product:16x16x16:relu2:t", "write product:"),
    ],
)
def test_a_bad_task_is_explained(autoresearch, task, words):
    assert words in autoresearch("kernels", "list", task, status=2).stderr


@pytest.mark.parametrize(("given", "spelt"), [(":t0.50", ":t0.5"), (":t0", ""), (":t-0.1", ":t-0.1")])
def test_a_threshold_has_one_spelling(autoresearch, given, spelt):
    said = autoresearch("kernels", "list", f"product:16x16x16:relu2{given}").stdout
    assert said.startswith(f"Task product:16x16x16:nt:relu2{spelt}\n")


@pytest.mark.long
@pytest.mark.parametrize(("fp8", "forms"), [(1, FORMS), (0, ["nt:relu2:t0.5"])])
def test_the_survey_names_bests_matmuls_with_their_threshold(autoresearch, fp8, forms):
    rows = autoresearch.json("kernels", "list", "--backend", "cpu", *BEST, f"--set=FP8={fp8}")
    found = {row["task"].split(":", 2)[2] for row in rows if row["task"].startswith("product:")}
    assert found >= set(forms) and not any(form.endswith("relu2") for form in found)


def test_the_llm_is_shown_the_trainers_kernel(kernels, libraries_run, request):
    if HAS_A_CARD:
        request.getfixturevalue("hopper")
    with LlmServer([CutOff()]) as server:
        kernels("search", f"product:48x32x64:{GRADIENT}", "--turns", 1, env=server.anthropic_env, status=1)
    (prompt,) = server.prompts
    assert "c[n,m] = s + other[n,m]" in prompt and "input b: e5m2 [N, K]" in prompt
    assert (HERE.parent.parent / "backends/cuda/hopper/weight_gradient.cu").read_text() in prompt


@pytest.mark.parametrize("form", FORMS)
def test_the_trainer_and_cublaslt_pass_the_judge(hopper, kernels, autoresearch, form):
    sizes = "656x640x8192" if form.startswith("tt") else "4096x640x2560"
    (row,) = autoresearch.json("kernels", "bench", f"product:{sizes}:{form}")["tasks"]
    assert row["back_to_back"]["trainer"] > 0
    assert ("cublaslt-tuned" in row["back_to_back"]) == (form in FORMS[:2])


@pytest.mark.parametrize("task", [f"256x512x128:{BACKWARD}", f"512x128x256:{GRADIENT}", "256x512x128:nt:e4m3:relu2"])
def test_a_step_with_a_found_kernel_gives_the_same_gradients(hopper, kernels, autoresearch, task):
    autoresearch.env["AUTORESEARCH_BACKEND"] = "cuda"
    form = task.partition(":")[2]
    (autoresearch.cwd / "slow.cu").write_text(kernel(form, "no threshold" if form.endswith("relu2") else ""))
    kernels("check", f"product:{task}", "slow.cu", "--no-tools")
    assert "not surely faster" in kernels("promote", f"product:{task}", *MODEL, "--set=FP8=1", status=1).stdout
