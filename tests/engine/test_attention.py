"""Attention's options and the scan, written again in NumPy, must score a checkpoint as we do."""

import math

import pytest

from tests.engine.test_equations import BOS, ROWS, SEQ, gate, read_weights, rms, shift

np = pytest.importorskip("numpy")

MODEL = r"""
#include "ops.h"

void build(Model *m)
{
    training(m, (Training){.tokens_per_step = 128, .max_rows = 4});
    Group g = adamw(m, "all", (AdamW){.lr = 0.003, .beta1 = 0.8, .beta2 = 0.95, .eps = 1e-8});
    Weights w = {g, normal(0.2)}, large = {g, normal(1)};
    Tensor v0, x = embed(m, table(m, "embedding", 32, large));

    Attention a = {"a", 4, 2, 16, .window = 9, .rope_base = 100, .qk_norm = true, .qkv = w, .out = w, .add_to = x};
    a.value_dim = 32;
    a.within_documents = true;
    a.sinks = vector(m, "sinks", 4, large);
    a.values[0] = (ValueTable){table(m, "values", 64, large), 8, w, .gate_first = 16};
    a.sharpness = w;
    a.on_q = formula("q - mean(q) + 0.1");
    a.on_k = formula("k + 0.5 * prev(k)");
    a.on_v = formula("tanh(v)");
    a.out_gate_inputs = 8;
    a.out_gate = w;
    a.on_heads = formula("y + softmax(y)");
    a.give_v = &v0;
    x = attention(m, x, a);

    Tensor k = linear(m, x, (Linear){"k", 16, w}), v = linear(m, x, (Linear){"v", 64, w});
    Attention given = {.head_dim = 16, .rope_base = 100, .qk_norm = true, .on_v = formula("lerp(v, v0, 0.3)", v0)};
    x = linear(m, attend_to(m, x, k, v, given), (Linear){"out", 32, w, .add_to = x});

    Tensor keep = compute(m, "sigmoid(x)", x);
    x = scan(m, keep, scan(m, keep, x, true), false);
    head_loss(m, norm(m, x), (HeadLoss){.weights = large});
}
"""
PLACES = np.arange(SEQ)


def split(x, size):
    return x.reshape(SEQ, -1, size)


def turned(x):
    angles = PLACES[:, None, None] * 100.0 ** (-np.arange(8) / 8)
    a, b = np.split(split(x, 16), 2, -1)
    return rms(np.concatenate([a * np.cos(angles) + b * np.sin(angles), b * np.cos(angles) - a * np.sin(angles)], -1))


def attend(q, k, v, first_seen, sinks=-np.inf):
    group = q.shape[1] // k.shape[1]
    odds = np.exp(np.einsum("thd,shd->ths", q, k.repeat(group, 1)) / 4)
    odds *= ((PLACES[:, None] >= PLACES) & (first_seen[:, None] <= PLACES))[:, None]
    return np.einsum("ths,shd->thd", odds, v.repeat(group, 1)) / (odds.sum(-1) + np.exp(sinks))[..., None]


def scan(a, b, starts):
    h = b.copy()
    for t in PLACES[starts != PLACES]:
        h[t] += a[t] * h[t - 1]
    return h


def losses(w, tokens, targets):
    starts = np.maximum.accumulate(np.where(tokens == BOS, PLACES, 0))
    x = w["embedding"][tokens]
    q, k = turned(x @ w["a.q"].T) * np.exp(w["a.sharpness"]), turned(x @ w["a.k"].T)
    v0 = np.tanh(split(x @ w["a.v"].T, 32) + gate(x[:, 16:], w["a.gate"])[..., None] * split(w["values"][tokens], 32))
    q, k = q - q.mean(-1, keepdims=True) + 0.1, k + 0.5 * shift(k)
    y = attend(q, k, v0, np.maximum(starts, PLACES - 9), w["sinks"]) * gate(x, w["a.out_gate"])[..., None]
    x = x + (y + np.exp(y) / np.exp(y).sum(-1, keepdims=True)).reshape(SEQ, -1) @ w["a.out"].T

    v = 0.7 * split(x @ w["v.weight"].T, 64) + 0.3 * v0.reshape(SEQ, 1, 64)
    x = x + attend(turned(x), turned(x @ w["k.weight"].T), v, 0 * starts).reshape(SEQ, -1) @ w["out.weight"].T

    keep = 1 / (1 + np.exp(-x))
    logits = rms(scan(keep, scan(keep, x, starts), 0 * starts)) @ w["head"].T
    return np.log(np.exp(logits).sum(-1)) - logits[PLACES, targets]


def test_numpy_gives_the_same_score(lab):
    (lab.cwd / "train/model.c").write_text(MODEL)
    words = ["--seq", SEQ, "--eval-tokens", ROWS * SEQ, "--steps", 2, "--no-record"]
    summary = lab.json("train", *words, "--save", "model", "--weights-only")
    lab("prepare", "tiny", "--export", ".", "--rows", ROWS, "--seq", SEQ)

    weights, rows = read_weights(lab.cwd / "model"), np.load(lab.cwd / "val.npy")
    assert (rows[:, 1:-1] == BOS).any()
    sizes = np.load(lab.cwd / "token_bytes.npy")[rows[:, 1:]]
    nats = np.array([losses(weights, row[:-1], row[1:]) for row in rows])
    assert summary["val_bpb"] == pytest.approx(nats[sizes > 0].sum() / (math.log(2) * sizes.sum()), rel=2e-6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("a.value_dim = 32", "a.value_dim = 24", "a: value_dim 24 is not supported; use 64 or 128"),
        ('"sinks", 4', '"sinks", 8', "its vector of sinks, sinks, is [1, 8]; it must be [1, 4]"),
        ("a.sharpness = w", "a.key_offset = 18", "a: key_offset is 18 channels; use an even number up to head_dim, 16"),
        ("tanh(v)", "tanh(y)", "train/model.c:19"),
        ("{.head_dim = 16,", "{.head_dim = 16, .out = w,", "attend_to() has no projections"),
        ("{.head_dim = 16,", "{.head_dim = 32,", "it must divide the widths of q and k, 32 and 16"),
        ("scan(m, keep, x,", "scan(m, k, x,", "scan: its a, k, has width 16; it must have 32"),
        ("x = attention(m, x, a)", "attention(m, x, a)", "the result of a is never used"),
    ],
)
def test_a_mistake_is_named(lab, old, new, message):
    (lab.cwd / "train/model.c").write_text(MODEL.replace(old, new))
    assert message in lab("train", "--seq", SEQ, "--steps", 1, "--no-record", status=1).stderr
