"""Usage: python3 -m tests.bench.corpus_formats PROGRAM [DOCUMENTS]. Needs pyarrow, pandas and datasets.

Has those libraries save one corpus in each of their ways, and fails unless each gives the dataset of the plain text.
Then it prepares some of the forms at the given size (default 10,000 documents) and at ten times that. It fails if
CPU time grows over 15 times, or if memory grows by 16 MB.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

Writer = Callable[[Path], Any]
SCALED = ["plain.jsonl", "columns.json", "chat.parquet", "saved", "one-batch.arrow", "lz4.feather", "text.zip"]


class Cost(NamedTuple):
    hash: str
    seconds: float
    megabytes: float


def make_replies(count: int) -> list[str]:
    chance = random.Random(1)
    words = ["".join(chance.choices("etaoinshrdlué你", k=chance.randrange(2, 9))) for _ in range(5000)]
    return [" ".join(chance.choices(words, k=100)) + "." for _ in range(count)]


def writers(count: int) -> dict[str, Writer]:
    import datasets
    import pandas
    import pyarrow.feather

    datasets.disable_progress_bars()
    replies = make_replies(count)
    texts = [f"user: Go on.\n\nassistant: {reply}" for reply in replies]
    frame = pandas.DataFrame({"n": range(count), "text": texts})
    turns = [[{"role": "user", "content": "Go on."}, {"role": "assistant", "content": reply}] for reply in replies]
    chats = datasets.Dataset.from_dict({"id": [f"c{i}" for i in range(count)], "messages": turns})
    splits = datasets.DatasetDict(train=chats, test=chats.select(range(9)))

    def packed(path: Path, form: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            frame.to_json(Path(folder, "a.jsonl"), orient="records", lines=True)
            shutil.move(shutil.make_archive(f"{path}-made", form, folder), path)

    def oriented(orient: str) -> Writer:
        return lambda path: frame.to_json(path, orient=orient)

    return {
        "plain.jsonl": lambda path: path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts)),
        **{f"{way}.json": oriented(way) for way in ("columns", "index", "split", "table", "records", "values")},
        "series.json": frame["text"].to_json,
        "pandas.json.zip": frame.to_json,
        "pandas.csv.tar.gz": frame.to_csv,
        "pandas.parquet": frame.to_parquet,
        "lz4.feather": frame.to_feather,
        "categories.feather": lambda path: frame.astype({"text": "category"}).to_feather(path, compression="zstd"),
        "one-batch.arrow": lambda path: pyarrow.feather.write_feather(frame, path, "uncompressed", chunksize=count),
        "chat.jsonl": chats.to_json,
        "chat.parquet": chats.to_parquet,
        "saved": lambda path: splits.save_to_disk(path, num_shards={"train": 3, "test": 1}),
        "text.zip": lambda path: packed(path, "zip"),
        "text.tar.gz": lambda path: packed(path, "gztar"),
    }


def write(folder: Path, count: int, names: list[str]) -> None:
    for name, writer in writers(count).items():
        if not names or name in names:
            writer(folder / name)


def prepare(program: str, path: Path) -> Cost:
    with tempfile.TemporaryDirectory() as cache:
        command = [program, "prepare", "a", "--from", str(path), "--vocab", "1000", "--threads", "1", "--json"]
        env = {"AUTORESEARCH_CACHE": cache, "HOME": cache}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
            _, status, usage = os.wait4(child.pid, 0)
            printed, said = child.communicate()
        if status:
            sys.exit(said.decode())
        return Cost(json.loads(printed)["hash"], usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def measure(program: str, count: int, names: list[str]) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, as a child's peak memory starts at its parent's.
        if not (writer := os.fork()):
            write(Path(folder), count, names)
            os._exit(0)
        if os.waitpid(writer, 0)[1]:
            sys.exit("the files could not be written")
        costs = {path.name: prepare(program, path) for path in sorted(Path(folder).iterdir())}
    if others := [name for name, cost in costs.items() if cost.hash != costs["plain.jsonl"].hash]:
        sys.exit(f"these give another dataset than the plain text: {others}")
    print(f"{count} documents: {len(costs)} forms give one dataset")
    return costs


def main() -> None:
    program, count = os.path.abspath(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 10_000
    small, large = measure(program, count, []), measure(program, 10 * count, SCALED)
    missed = []
    for name in SCALED:
        a, b = small[name], large[name]
        print(f"{name:16} {a.seconds:5.2f} s {a.megabytes:4.0f} MB   x10: {b.seconds:5.2f} s {b.megabytes:4.0f} MB")
        if b.seconds > 15 * a.seconds or b.megabytes - a.megabytes > 16:
            missed.append(name)
    if missed:
        sys.exit(f"these do not scale: {missed}")


if __name__ == "__main__":
    main()
