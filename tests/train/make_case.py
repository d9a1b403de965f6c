"""Writes case.safetensors, a small case for `autoresearch verify`, with the PyTorch peer in fp32.

Usage, from the project's root: python3 -m tests.train.make_case
"""

from pathlib import Path

import torch
from safetensors.torch import save_file

from tests.peer.model import Model, initial_weights
from tests.peer.optimiser import Optimiser, muon
from tests.peer.settings import Settings

SETTINGS = Settings(depth=2, aspect_ratio=16, head_dim=16, window_pattern="SL")
VOCAB, SEQ, ROWS, STEPS = 40, 32, 4, 3
# A scalar's gradient is a sum that can nearly cancel, and bf16 then cannot meet a relative bound. Here none does.
SEED = 5
WHOLE = {
    "embedding": "transformer.wte.weight",
    "head": "lm_head.weight",
    "resid": "resid_lambdas",
    "skip": "x0_lambdas",
}
PARTS = {"q": "attn.c_q", "k": "attn.c_k", "v": "attn.c_v", "out": "attn.c_proj", "gate": "attn.ve_gate"}
PARTS |= {"up": "mlp.c_fc", "down": "mlp.c_proj"}


def stored_name(name: str) -> str:
    layer, _, part = name.partition(".")
    if part == "values":
        return f"value_embeds.{layer}.weight"
    return f"transformer.h.{layer}.{PARTS[part]}.weight" if part else WHOLE[name]


def main() -> None:
    torch.manual_seed(SEED)
    weights = initial_weights(SETTINGS, VOCAB, "cpu", torch.float32)
    for w in weights.values():  # Noise everywhere, since the recipe's zeros would hide most gradients.
        w.data = (w.data + 0.1 * torch.randn_like(w)).bfloat16().float()
    case = {f"init.{stored_name(name)}": w.detach().bfloat16() for name, w in weights.items()}
    case["tokens"] = torch.randint(VOCAB, (STEPS, ROWS, SEQ + 1), dtype=torch.int32)
    model, optimiser, means = Model(SETTINGS, SEQ, "cpu", torch.float32), Optimiser(SETTINGS, weights, muon), []
    for step, rows in enumerate(case["tokens"].long()):
        losses = model.token_losses(weights, rows[:, :-1], rows[:, 1:])
        means.append(losses.mean())
        means[-1].backward()
        if step == 0:
            case["token_loss"] = losses.detach()
            case |= {f"grad.{stored_name(name)}": w.grad.clone() for name, w in weights.items()}
        optimiser.step(step, 0)
    case["loss"] = torch.stack(means).detach()
    case |= {f"after.{stored_name(name)}": w.detach() for name, w in weights.items()}
    shape = {"depth": SETTINGS.depth, "width": SETTINGS.width, "heads": SETTINGS.heads, "kv_heads": SETTINGS.heads}
    shape |= {"vocab": VOCAB, "seq": SEQ}
    metadata = {key: str(value) for key, value in shape.items()} | {"window_pattern": SETTINGS.window_pattern}
    save_file(case, Path(__file__).with_name("case.safetensors"), metadata)


if __name__ == "__main__":
    main()
