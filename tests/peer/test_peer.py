"""The peer is only a fair judge if it computes the same experiment."""

import re

import pytest

pytestmark = pytest.mark.long

GOLDEN_NAMES = {
    "transformer.wte": "embedding",
    "lm_head": "head",
    "resid_lambdas": "resid",
    "x0_lambdas": "skip",
    r"value_embeds.(\d+)": r"\1.values",
    r"transformer.h.(\d+).attn.c_([qkv])": r"\1.\2",
    r"transformer.h.(\d+).attn.c_proj": r"\1.out",
    r"transformer.h.(\d+).attn.ve_gate": r"\1.gate",
    r"transformer.h.(\d+).mlp.c_fc": r"\1.up",
    r"transformer.h.(\d+).mlp.c_proj": r"\1.down",
}
BOUNDS = {
    "float32": {"token_loss": 1e-5, "grad": 1e-4, "loss": 1e-4, "change": 0.02},
    "bfloat16": {"token_loss": 6e-3, "grad": 0.02, "loss": 0.01, "change": 0.4},
}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def golden_weights(case, prefix):
    return {
        match.expand(name): tensor.float()
        for key, tensor in case.items()
        for pattern, name in GOLDEN_NAMES.items()
        if (match := re.fullmatch(rf"{prefix}\.{pattern}(?:\.weight)?", key))
    }


def distance(got, want):
    return ((got.detach().cpu().double() - want).norm() / want.double().norm()).item()


@pytest.mark.parametrize(("device", "precision"), [("cpu", "float32"), ("cpu", "bfloat16"), ("cuda", "bfloat16")])
def test_matches_the_golden_case(torch, shared, device, precision):
    from safetensors.torch import load_file

    from tests.peer.model import Model, initial_weights
    from tests.peer.optimiser import Optimiser, muon
    from tests.peer.settings import Settings
    from tests.support.card import skip_without_a_card

    if device == "cuda" and not torch.cuda.is_available():
        skip_without_a_card("PyTorch finds no GPU")
    case, dtype = load_file(shared / "golden/model.safetensors"), getattr(torch, precision)
    settings = Settings(depth=3, aspect_ratio=42, head_dim=64, window_pattern="SSL")
    init, grads, after = (golden_weights(case, prefix) for prefix in ("init", "grad", "after"))
    weights = initial_weights(settings, 256, device, dtype)
    assert weights.keys() == init.keys()
    for name, w in weights.items():
        w.data.copy_(init[name])

    # bf16 is checked as the benchmark runs it: compiled, so that chains of small operations are rounded once.
    eager = precision == "float32"
    model = torch.compile(Model(settings, 256, device, dtype).token_losses, fullgraph=True, disable=eager)
    optimiser = Optimiser(settings, weights, torch.compile(muon, dynamic=False, fullgraph=True, disable=eager))
    errors, means = {}, []
    for step, rows in enumerate(case["tokens"].long().to(device)):
        losses = model(weights, rows[:, :-1].contiguous(), rows[:, 1:].contiguous())
        means.append(losses.mean())
        means[-1].backward()
        if step == 0:
            errors["token_loss"] = distance(losses, case["token_loss"])
            errors["grad"] = max(distance(w.grad, grads[name]) for name, w in weights.items())
        optimiser.step(step, 0)
    errors["loss"] = distance(torch.stack(means), case["loss"])
    errors["change"] = max(distance(w.cpu() - init[name], after[name] - init[name]) for name, w in weights.items())
    print(errors)
    assert all(errors[name] <= bound for name, bound in BOUNDS[precision].items()), errors


@pytest.mark.parametrize(("preset", "millions"), [("original", 50.3), ("tuned", 80.9)])
def test_presets_have_the_published_sizes(torch, preset, millions):
    from tests.peer.model import initial_weights
    from tests.peer.settings import PRESETS

    weights = initial_weights(PRESETS[preset], 8192, "meta", torch.bfloat16)
    assert round(sum(w.numel() for w in weights.values()) / 1e6, 1) == millions
