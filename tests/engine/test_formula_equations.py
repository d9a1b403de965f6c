"""Formulas, slices and gates, written again in NumPy, must score a checkpoint as we do."""

import math

import pytest

from tests.engine.test_equations import read_weights, rms

np = pytest.importorskip("numpy")

SEQ, ROWS = 32, 8
MODEL = r"""
#include "config.h"
#include "ops.h"

void build(Model *m)
{
    training(m, (Training){128, 4});
    Group adam = adamw(m, "adam", (AdamW){0.01, 0.8, 0.95, 1e-8});
    Weights w = {adam, normal(0.2)}, v = {adam, uniform(1)};
    Tensor x = embed(m, table(m, "embedding", 160, v));
    Tensor near = gates(m, x, (Gates){"near", 2, .first = 8, .inputs = 16, .weights = w, .raw = true});
    Tensor wide = gates(m, x, (Gates){"wide", 4, .weights = w});
    x = concat(m, slice(m, x, 128, 32), slice(m, x, 8, 32));
    Param each = vector(m, "each", 4, v), repeated = vector(m, "repeated", 16, v), a = scalar(m, "a", v);
    Schedule fade = schedule(m, BY_TIME, {0, 0.25}, {0.01, 0.75});
    x = compute(m, "u = near * prev(x, 2) + wide * each * norm(x, 4); x + fade * u * repeated * mask(0.2)", x, near,
                wide, each, tiled(repeated), fade);
    Mlp f = {.hidden = 32, w, w, x, .gated = true, .activation_formula = formula("square(relu(x - a)) * tanh(y)", a)};
    x = mlp(m, norm(m, x), f);
    x = linear(m, x, (Linear){"out", 64, w, x, formula("softmax(y, 2) * x", x)});
    head_loss(m, x, (HeadLoss){.weights = w});
}
"""


def losses(w, tokens, targets):
    x = w["embedding"][tokens]
    near = (x[:, 8:24] @ w["near.weight"].T).repeat(32, 1)
    wide = (2 / (1 + np.exp(-x @ w["wide.weight"][:4].T))).repeat(16, 1)
    x = np.concatenate([x[:, 128:], x[:, 8:40]], 1)
    normed = rms(x.reshape(SEQ, 4, 16)).reshape(x.shape)
    u = near * np.concatenate([0 * x[:2], x[:-2]]) + wide * w["each"].repeat(16) * normed
    x = x + 0.75 * u * np.tile(w["repeated"], 4)
    hidden = np.maximum(rms(x) @ w["mlp.up"].T - w["a"], 0) ** 2 * np.tanh(rms(x) @ w["mlp.linear"].T)
    x = x + hidden @ w["mlp.down"].T
    odds = np.exp(x @ w["out.weight"].T).reshape(SEQ, 2, 32)
    x = x + (odds / odds.sum(-1, keepdims=True)).reshape(x.shape) * x
    logits = x @ w["head"].T
    return np.log(np.exp(logits).sum(-1)) - logits[np.arange(SEQ), targets]


def test_numpy_gives_the_same_score_and_a_resumed_run_the_same_masks(lab):
    (lab.cwd / "train/model.c").write_text(MODEL)
    train = ["train", "--seq", SEQ, "--eval-tokens", ROWS * SEQ, "--steps", 6, "--no-record"]
    summary = lab.json(*train, "--save", "model", "--weights-only")
    lab("prepare", "tiny", "--export", ".", "--rows", ROWS, "--seq", SEQ)

    weights, rows = read_weights(lab.cwd / "model"), np.load(lab.cwd / "val.npy")
    sizes = np.load(lab.cwd / "token_bytes.npy")[rows[:, 1:]]
    nats = np.array([losses(weights, row[:-1], row[1:]) for row in rows])
    assert summary["val_bpb"] == pytest.approx(nats[sizes > 0].sum() / (math.log(2) * sizes.sum()), rel=2e-6)
    assert lab.json("eval", "model")["val_bpb"] == summary["val_bpb"]

    lab(*train, "--save", "half", "--stop-after", 3)
    assert lab.json("train", "--resume", "half", "--no-record")["val_bpb"] == summary["val_bpb"]
