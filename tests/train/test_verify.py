"""verify passes on what other implementations computed, and on nothing else."""

import struct
from pathlib import Path

import pytest

from tests.support.card import BACKENDS
from tests.support.files import read_safetensors, write_safetensors

CASE = Path(__file__).with_name("case.safetensors")


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_originals_case_passes(autoresearch, shared, backend):
    assert autoresearch.json("verify", shared / "golden/model.safetensors", "--backend", backend)["passed"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_peers_case_passes(lab, backend):
    assert f"\nPASS on {backend}" in lab("verify", CASE, "--backend", backend).stdout


@pytest.mark.parametrize(
    ("tensor", "check", "change"),
    [
        ("token_loss", "token_loss", 0.01),
        ("grad.transformer.h.0.attn.c_k.weight", "grad", 0.001),
        ("grad.x0_lambdas", "grad", float("nan")),
        ("loss", "loss", 0.01),
        ("after.resid_lambdas", "update", 0.01),
    ],
)
def test_one_changed_value_fails_its_check_alone(lab, tensor, check, change):
    header, data = read_safetensors(CASE)
    last = header[tensor]["data_offsets"][1] - 4
    struct.pack_into("<f", data, last, struct.unpack_from("<f", data, last)[0] + change)
    result = lab.json("verify", write_safetensors(lab.cwd / "changed", header, data), status=1)
    failed = {name: item["tensor"] for name, item in result.items() if isinstance(item, dict) and not item["passed"]}
    assert failed == {check: tensor} and not result["passed"]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("depth", "1", "is no part of the model"),
        ("heads", "5", "must divide"),
        ("vocab", "8", "use 0 to 7"),
        ("seq", "x", "'x' for seq"),
    ],
)
def test_a_case_that_contradicts_itself_is_refused(lab, key, value, message):
    header, data = read_safetensors(CASE)
    header["__metadata__"][key] = value
    assert message in lab("verify", write_safetensors(lab.cwd / "changed", header, data), status=1).stderr
