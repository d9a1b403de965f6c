"""A real model, behind llama.cpp's server on loopback, proposes real experiments.

Needs llama-server on PATH (conda-forge's llama.cpp), and the packages gguf and huggingface_hub.
"""

import os
import shutil
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
MODEL_FILE = "smollm2-135m.gguf"
KEY = "made-up-key-for-llama"
# So small a model cannot follow the real brief.
BRIEF = """Change one learning rate, and leave `edits` empty. Pick a new value each time. Good replies:
{"description": "raise UNEMBEDDING_LR", "hypothesis": "faster",
 "set": [{"name": "UNEMBEDDING_LR", "value": "0.01"}], "edits": [], "wish": ""}
{"description": "lower MATRIX_LR", "hypothesis": "steadier",
 "set": [{"name": "MATRIX_LR", "value": "0.02"}], "edits": [], "wish": ""}
"""
# It mostly echoes the first example, so after two keeps it is steered to a change that should lose.
SECOND_BRIEF = BRIEF.replace("raise UNEMBEDDING_LR", "lower UNEMBEDDING_LR").replace('"0.01"', '"0.002"')
# Short files keep the prompt short, as attention over it takes most of this test's time. The optimiser takes the
# trials that the model fumbles, so the rate with most to gain has no range, and is left to the model.
CONFIG = """#define DEPTH 1
#define ASPECT_RATIO 32
#define HEAD_DIM 32
#define TOTAL_BATCH_SIZE 128
#define UNEMBEDDING_LR 0.001
#define MATRIX_LR 0.03 // [0.001..0.1 log]
"""
MODEL = """#include "config.h"
#include "ops.h"
void build(Model *m)
{
training(m, (Training){fmin(TOTAL_BATCH_SIZE, 512), 16, DEPTH});
Weights w = {adamw(m, "all", (AdamW){MATRIX_LR, 0.8, 0.95, 1e-9}), normal(0.1)};
Group head = adamw(m, "head", (AdamW){UNEMBEDDING_LR, 0.8, 0.95, 1e-9});
Tensor x = embed(m, table(m, "embedding", ASPECT_RATIO, w));
x = attention(m, norm(m, x), (Attention){.heads = 1, .head_dim = HEAD_DIM, .qkv = w, .out = w, .add_to = x});
head_loss(m, norm(m, x), (HeadLoss){.weights = {head, normal(0.001)}});
}
"""

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not on PATH")
    pytest.importorskip("gguf")
    hub = pytest.importorskip("huggingface_hub")
    from tests.llm.to_gguf import convert

    paths = [Path(hub.hf_hub_download(REPOSITORY, name)) for name in FILES]
    output = tmp_path_factory.mktemp("model") / MODEL_FILE
    convert(paths[0].parent, output)
    return output


def is_up(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url + "/health"):
            return True
    except OSError:
        return False


@pytest.fixture(scope="module")
def server_url(model_file):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size 8192 --parallel 1 --seed 1 --api-key {KEY}".split()
    # conda-forge's build is slow to convert half floats.
    options += "--flash-attn off --cache-type-k f32 --cache-type-v f32".split()
    threads = os.environ.get("OMP_NUM_THREADS", str(os.cpu_count()))
    command = [shutil.which("llama-server"), "--model", model_file, "--threads", threads, *options]
    url = f"http://127.0.0.1:{port}"
    with open(model_file.with_suffix(".log"), "w") as log:
        with subprocess.Popen(command, env={}, stdout=log, stderr=log) as server:
            try:
                while not is_up(url):
                    assert server.poll() is None, Path(log.name).read_text()
                    time.sleep(0.5)
                yield url
            finally:
                server.terminate()


@pytest.mark.parametrize("service", ["anthropic", "openai"])
def test_the_key_is_checked_over_both_protocols(autoresearch, server_url, service):
    for key, status in ((KEY, 0), ("a-wrong-key", 1)):
        env = {f"{service.upper()}_API_KEY": key}
        autoresearch("key", "check", "--llm", service, "--base-url", server_url, env=env, status=status)


def test_a_keep_and_a_revert(lab, server_url):
    (lab.dir / "program.md").write_text(BRIEF)
    (lab.dir / "train/config.h").write_text(CONFIG)
    (lab.dir / "train/model.c").write_text(MODEL)
    service = ["--base-url", server_url + "/v1", "--llm-share", 1, "--reply-tokens", 120, "--llm-timeout", 3600]
    job = ["--max", 200, "--steps", 30, "--judge", "strict"]
    run = lab.start(*job, *service, real=True, env={"OPENAI_API_KEY": KEY})

    def statuses():
        return [row["status"] for row in lab.rows() if row["proposer"] == MODEL_FILE]

    def has_both():
        return len(statuses()) >= 3 and "keep" in statuses() and {"discard", "early_stop"} & set(statuses())

    while not has_both() and run.poll() is None:
        if statuses().count("keep") >= 2:
            file = lab.dir / "program.new"
            file.write_text(SECOND_BRIEF)
            file.replace(lab.dir / "program.md")
        time.sleep(1)
    lab.program("stop", status=None)
    assert run.wait() == 0
    print((lab.home / "output.txt").read_text(), (lab.results / "results.tsv").read_text())
    assert has_both()
    assert lab.status()["input_tokens"] > 3 * 2000
    lab.check_branch()
