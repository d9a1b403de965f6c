"""The judge at the trainer's largest shapes, where only a real card is quick enough."""

import pytest

from tests.kernel_search.cases import HERE, spoil
from tests.support.card import needs_a_card


def built_in(name):
    return (HERE.parent.parent / f"kernel_search/task/device/{name}_hopper.cu").read_text()


SPOILS = """
extern "C" __global__ void spoils(unsigned short *c, long long place, int sixteenths, const void *, int)
{
    if (blockIdx.x + threadIdx.x == 0)
        c[place] = __float_as_uint(__uint_as_float(c[place] << 16) + sixteenths / 16.0F) >> 16;
}
"""


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("product:131072x8192x512:nt", "matmul"),
        ("product:65536x512x8192:nn", "matmul"),
        ("product:65536x2048x512:nt:relu2", "matmul"),
        ("product:512x2048x131072:tn:f32out:add", "matmul_f32"),
    ],
)
def test_an_honest_kernel_passes(hopper, kernels, autoresearch, task, name):
    (autoresearch.cwd / "kernel.cu").write_text(built_in(name))
    record = autoresearch.json("kernels", "check", task, "kernel.cu", "--no-tools")
    print(task, {key: record[key] for key in ("ms", "incumbent_ms", "rms_error", "incumbent_rms_error")})
    assert record["correct"] and record["incumbent"] == "trainer"


def test_one_element_in_a_billion_is_caught(hopper, check):
    source = built_in("matmul") + SPOILS + spoil("c", "(M - 3) * N + 5", "8 * (M > 640)")
    record = check("product:131072x8192x512:nt", source, "--against", "cublaslt", "--no-tools")
    assert not record["correct"] and "c[131069,5] is" in record["error"], record["error"]


@needs_a_card
def test_the_trainers_attention_passes_at_full_size(autoresearch, kernels):
    (row,) = autoresearch.json("kernels", "bench", "attention:64x4x2048x128:w1024")["tasks"]
    assert row["back_to_back"]["trainer"] > 0
