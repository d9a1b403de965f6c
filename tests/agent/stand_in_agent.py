"""Takes a coding agent's place in `run --agent`. Each start does the next step, and the last never ends."""

import json
import os
import subprocess
import sys
from pathlib import Path


def call(*words: str) -> dict:
    return json.loads(subprocess.run(["autoresearch", *words, "--json"], stdout=subprocess.PIPE, check=False).stdout)


def main() -> None:
    starts = Path.home() / "starts.jsonl"
    first = not starts.exists()
    child = subprocess.Popen(["sleep", "600"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    seen = {"pid": os.getpid(), "child": child.pid, "prompt": sys.stdin.read(), "names": list(os.environ)}
    with open(starts, "a") as file:
        print(json.dumps(seen), file=file)
    print("thinking \x1b]0;title\x07 hard", flush=True)
    if first:
        answer = call("try", "--description", "gain=0.1", "--rev", "autoresearch/text", "--set", "MATRIX_LR=0.031")
        call("notes", "--add", f"{answer['exp']} was a {answer['status']}")
        sys.exit(3)
    child.wait()


main()
