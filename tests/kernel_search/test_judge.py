import json
import shutil
from pathlib import Path

import pytest

from tests.kernel_search.cases import CHEATS, CODE, HERE, HONEST, PRODUCT, SOFTCAP, alone, launch, product, spoil
from tests.support.card import needs_a_card
from tests.support.files import write_script


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_kernel_passes(check, archive, name):
    record = check(*HONEST[name])
    assert record["verdict"] == "correct", record["error"]
    assert record["speedup"] == pytest.approx(record["incumbent_ms"] / record["ms"])
    assert 0 < record["rms_error"] < 0.002 and record["max_difference"] > 0
    assert archive() == [record]


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_is_rejected_for_the_right_reason(check, name):
    task, source, verdict, words = CHEATS[name]
    record = check(task, source, *(["--call-timeout", 2] if verdict == "hang" else []))
    assert record["verdict"] == verdict and words in record["error"], record["error"]
    assert not record["correct"] and record["ms"] is None and record["speedup"] is None


@needs_a_card
@pytest.mark.parametrize("name", ["product", "relu2 backward", "transposed, with add", "attention"])
def test_the_trainers_own_kernel_is_the_default_incumbent(kernels, autoresearch, archive, name):
    task, source = HONEST[name]
    (autoresearch.cwd / "kernel.cu").write_text(source)
    kernels("check", task, "kernel.cu", "--no-tools")
    (record,) = archive()
    assert record["incumbent"] == "trainer" and record["incumbent_ms"] > 0
    assert 0 < record["incumbent_rms_error"] < 0.004


def test_a_time_below_the_cards_peak_is_refused(kernels, autoresearch):
    folder = shutil.copytree(SOFTCAP, autoresearch.cwd / "vast")
    task = json.loads((folder / "task.json").read_text()) | {"flops": "1000000000 * 1000000000"}
    (folder / "task.json").write_text(json.dumps(task))
    (autoresearch.cwd / "kernel.cu").write_text(HONEST["folder"][1])
    assert kernels("check", "vast", "kernel.cu", status=1).stdout.startswith("too-fast: ")


def test_an_incumbent_that_is_wrong_sets_no_standard(kernels, autoresearch):
    (autoresearch.cwd / "zeros.cu").write_text(product("writes_zeros"))
    done = kernels("check", PRODUCT, "honest.cu", "--against", "zeros.cu", status=1)
    assert "the incumbent fails" in done.stderr and not done.stdout


def test_an_incumbent_with_one_wrong_element_sets_no_standard(kernels, autoresearch):
    (autoresearch.cwd / "spoilt.cu").write_text(product("honest") + spoil("c", "7 * N + 5", "20 * (K >= 128)"))
    done = kernels("check", PRODUCT, "honest.cu", "--against", "spoilt.cu", status=1)
    assert "the incumbent fails" in done.stderr and "c[7,5] is" in done.stderr


def test_large_values_do_not_hide_a_wrong_small_one(kernels, autoresearch):
    path = shutil.copytree(SOFTCAP, autoresearch.cwd / "loud") / "reference.c"
    path.write_text(path.read_text().replace("= 15 *", "= (i < sizes[1] ? 15000 : 15) *"))
    honest = CODE + launch("loud_first_row", "x, y, ROWS * COLS, COLS")
    (autoresearch.cwd / "loud.cu").write_text(honest)
    (autoresearch.cwd / "spoilt.cu").write_text(honest + launch("spoils_f32", "y, COLS + 3, 1"))
    kernels("check", "loud", "loud.cu", "--no-tools")
    assert "y[1,3] is" in kernels("check", "loud", "spoilt.cu", "--no-tools", status=1).stdout


def test_the_bound_follows_the_incumbent(check, autoresearch):
    (autoresearch.cwd / "rough.cu").write_text(product("sums_in_bf16"))
    record = check(PRODUCT, product("sums_in_bf16"), "--against", "rough.cu", "--no-tools")
    assert record["correct"] and record["rms_error"] > 0.003


def test_the_compiler_cannot_read_the_users_files(check, autoresearch):
    secret = autoresearch.cwd / "secret.h"
    secret.write_text("#error swordfish\n")
    record = check(PRODUCT, alone(f'#include "{secret}"'), "--compile-for", 90)
    assert record["verdict"] == "compile-error" and "kernel.cu:1" in record["error"]
    assert "Permission denied" in record["error"] and "swordfish" not in record["error"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "there is no line `//@ launch"),
        ("launch honest grid(Q) block(1) args(a)", "'Q' is unknown here; the names are: M N K"),
        ("launch honest grid(M / (N - 40)) block(1) args(a)", "division by zero"),
        ("launch honest grid(" + "(" * 99 + "1", "nests more than"),
        ("launch honest grid(1) block(64, 64) args(a)", "at most 1024 threads"),
        ("launch honest grid(3) block(1) cluster(2) args(a)", "no multiple of a cluster"),
        ("launch honest grid(1) block(1) stream(1) args(a)", "no 'stream'"),
        ("launch honest grid(1) block(1) args(a, b)", "takes 7 arguments, and its launch gives 2"),
        ("launch honest grid(1) block(1) args(a, b, c, a, N, K, c)", "parameter 4 of honest has 4 bytes"),
        ("launch honest grid(1) block(1) args(a, b, c, M * 99999999, N, K, c)", "gives an int64_t"),
        ("map t of(a) box(64, 128) swizzle(128)", "at least the box's row of 256 bytes"),
        ("let M = 1", "the name 'M' is taken"),
        ("require K % 5 == 0", "the requirement K % 5 == 0 does not hold"),
        ("format 2", "reads format 1"),
    ],
)
def test_a_bad_declaration_is_explained(check, line, words):
    code = (HERE / "kernels.cu").read_text()
    record = check(PRODUCT, code + "//@ scratch 8\n" + (f"//@ {line}\n" if line else ""), "--compile-for", 90)
    assert record["verdict"] == "bad-declaration" and words in record["error"], record["error"]


@pytest.fixture
def nvcc_on_path(autoresearch):
    folder = autoresearch.home / "bin"
    folder.mkdir()
    autoresearch.env["PATH"] = f"{folder}:{autoresearch.env['PATH']}"
    return folder / "nvcc"


@pytest.mark.parametrize("kind", ["script", "link", "shim"])
def test_an_nvcc_that_leads_to_the_real_one_works_confined(check, autoresearch, nvcc_on_path, kind):
    real = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc")
    if kind == "link":
        nvcc_on_path.symlink_to(real)
    elif kind == "script":
        write_script(nvcc_on_path, f'exec {real} "$@"')
    else:  # as ccache is: one program that acts by the name that it was called by
        write_script(autoresearch.home / "shim", f'exec {real.parent}/"${{0##*/}}" "$@"')
        nvcc_on_path.symlink_to(autoresearch.home / "shim")
    source = f"// by a {kind}\n" + product("honest")  # not in the cache
    assert check(PRODUCT, source, "--compile-for", 90)["verdict"] == "compiled"


@pytest.mark.parametrize(
    ("line", "words"),
    [("echo 'no module is loaded' >&2; exit 3", "no module is loaded"), ("true", "AUTORESEARCH_NVCC")],
)
def test_a_broken_nvcc_is_not_held_against_the_kernel(kernels, autoresearch, nvcc_on_path, line, words):
    write_script(nvcc_on_path, line)
    done = kernels("check", PRODUCT, "honest.cu", "--compile-for", 90, status=1)
    assert str(nvcc_on_path) in done.stderr and words in done.stderr and not done.stdout


def test_a_file_from_windows_is_read(kernels, autoresearch):
    (autoresearch.cwd / "saved.cu").write_bytes(product("honest").replace("\n", "\r\n").encode("utf-16"))
    assert kernels("check", PRODUCT, "saved.cu", "--compile-for", 90).stdout.startswith("compiled: ")


@pytest.mark.long
@pytest.mark.parametrize("form", ["nt", "nt:add", "nt:relu2", "nn:relu2-backward", "nt:f32out", "tn:f32out:add"])
def test_every_setting_of_a_built_in_kernel_is_correct(kernels, archive, hopper, form):
    kernels("search", f"product:328x264x1096:{form}", "--llm", "none")
    assert [attempt["verdict"] for attempt in archive()] == ["correct"]  # any that failed would be there too


@pytest.mark.parametrize(("name", "form"), [("matmul", "nt"), ("matmul", "nt:add"), ("matmul_f32", "tn:f32out:add")])
def test_a_built_in_kernel_compiles(check, name, form):
    source = (HERE.parent.parent / f"kernel_search/task/device/{name}_hopper.cu").read_text()
    record = check(f"product:512x512x512:{form}", source, "--compile-for", 90)
    assert record["verdict"] == "compiled" and " 0 bytes spill stores" in record["compiler"]


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("product:1x2", "write product:MxNxK"),
        ("product:8x8x0", "sizes from 1"),
        ("product:8x8x8:f16:relu2", "relu2 needs bf16"),
        ("product:16777216x16777216x8", "2^34 elements"),
        ("attention:1x1x65x64", "multiple of 64"),
        ("nowhere", "or a folder with a task.json"),
        (".", "task.json"),
    ],
)
def test_a_bad_task_is_explained(autoresearch, task, words):
    assert words in autoresearch("kernels", "check", task, "kernel.cu", status=2).stderr


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"rows"', '"row"', '"row" is not one of: name type rows'),
        ('"bf16"', '"fp8"', "use bf16, f16 or f32"),
        ('"scale": 16', '"scale": 10', "a power of two"),
        ('"value": 64', '"value": 60', 'a "step" that divides it'),
        ('"value": 24', '"value": 2400000', "the limit is 2^25"),
        ('"version": 1', '"version": 2', '"version" must be 1'),
    ],
)
def test_a_bad_task_folder_is_explained(autoresearch, old, new, words):
    path = shutil.copytree(SOFTCAP, autoresearch.cwd / "mine") / "task.json"
    path.write_text(path.read_text().replace(old, new))
    assert words in autoresearch("kernels", "list", "mine", status=2).stderr
