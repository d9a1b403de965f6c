"""The whole loop on a GPU."""

import os
import random
from string import ascii_lowercase

from tests.agent.lab import Lab
from tests.support.card import needs_a_card
from tests.support.llm_server import LlmServer, proposal


def write_corpus(path):
    """Made-up words, of which some are far more common: more than a training gets through."""
    dice = random.Random(1)
    words = ["".join(dice.choices(ascii_lowercase, k=6)) for _ in range(4000)]
    drawn = dice.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=6_000_000)
    path.write_text("".join(f'{{"text": "{" ".join(drawn[at : at + 500])}"}}\n' for at in range(0, len(drawn), 500)))


@needs_a_card
def test_a_keep_and_a_revert(autoresearch):
    dataset, backend = "words", "cuda"
    autoresearch.env |= {name: value for name, value in os.environ.items() if name.startswith(("CUDA_", "NVIDIA_"))}
    autoresearch.env["AUTORESEARCH_BACKEND"] = backend
    write_corpus(autoresearch.home / "words.jsonl")
    autoresearch("prepare", dataset, "--from", autoresearch.home / "words.jsonl", "--vocab", 4096)
    lab = Lab(autoresearch, dataset)
    size = ["--preset", "original", "--set", "TOTAL_BATCH_SIZE=65536", "--eval-tokens", 524288]
    replies = [
        proposal("let the matrices and the head learn", MATRIX_LR=0.02, UNEMBEDDING_LR=0.004),
        proposal("freeze the head", UNEMBEDDING_LR=1e-7),
        proposal("start the head wider", edits=[("normal(0.001)", "normal(0.002)")]),
    ]
    with LlmServer(replies) as server:
        done = autoresearch(
            *("run", "--dataset", dataset, "--tag", "card", "--budget", 2, "--max", 4, *size),
            *("--set", "MATRIX_LR=1e-5", "--set", "UNEMBEDDING_LR=1e-5", "--judge", "strict", "--final-seeds", 0),
            "--no-early-stop",
            env=server.anthropic_env,
        )
    log = lab.git("log", "--graph", "--format=%h %s%d", "--all", "--decorate-refs=refs/*")
    print(done.stdout, (lab.results / "results.tsv").read_text(), log, sep="\n")
    trainings = lab.records("training")
    for before, after in zip(trainings, trainings[1:], strict=False):
        print(f"{after['time'] - after['total_seconds'] - before['time']:.2f} s between trainings")

    assert lab.statuses()[:3] == ["baseline", "keep", "discard"] and lab.statuses()[3] in ("keep", "discard")
    assert [row["description"] for row in lab.rows()[1:]] == [reply["description"] for reply in replies]
    assert lab.records("start")[0]["protocol"]["backend"] == backend
    lab.check_branch("card")
    branch = lab.git("log", "--format=%s", "autoresearch/card")
    assert "exp1: let the matrices" in branch and "freeze the head" not in branch and "exp2: freeze the head" in log
