"""Usage: seeds.py PROGRAM NAME FOLDER. Writes valid inputs for the fuzz target NAME to start from."""

import gzip
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

TEXTS = ['It\'s one, "two"\nthree', "naïve — 你好 😀", "x" * 200, "12 345\r\n\r\n  end", "aaa aaaa aaaaa"]
CHATS = [[{"role": "user", "content": [{"text": text}, {"text": None}]}] * i for i, text in enumerate(TEXTS)]


def saved_in_many_ways(text: str) -> Iterator[bytes]:
    yield from (text.encode(), text.encode("utf-16"), text.encode("cp1252", "replace"), gzip.compress(text.encode()))


def csv_seeds(_: str) -> Iterator[bytes]:
    for delimiter in ",;\t":
        rows = "".join(f'{i}{delimiter}"{text.replace(chr(34), 2 * chr(34))}"\r\n' for i, text in enumerate(TEXTS))
        for top in (f"id{delimiter}Text\n", f"A title\n\nid{delimiter}body\n", ""):
            yield from saved_in_many_ways(top + rows)


def jsonl_seeds(_: str) -> Iterator[bytes]:
    records = [{"id": [i, {"a": None}, float("nan")], "text": text} for i, text in enumerate(TEXTS)]
    yield from saved_in_many_ways("\n".join(map(json.dumps, records)))
    yield from saved_in_many_ways(json.dumps(records, indent=1, ensure_ascii=False))
    rows = [[i, text] for i, text in enumerate(TEXTS)]
    tables = [dict(enumerate(records)), {"text": dict(enumerate(TEXTS))}, {"columns": ["n", "text"], "data": rows}]
    splits = {"train": [{"messages": chat} for chat in CHATS], "test": [{"doc": {"text": TEXTS[0]}}]}
    yield from (json.dumps(value).encode() for value in (*tables, splits, rows, CHATS))


def arrow_seeds(_: str) -> Iterator[bytes]:
    import pyarrow as pa

    kinds = [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]
    tables = [pa.table({"n": range(6), "text": pa.array([*TEXTS, None], kind)}) for kind in kinds]
    as_json = pa.array([json.dumps(chat) for chat in CHATS], pa.json_())
    for table in (*tables, pa.table({"messages": CHATS}), pa.table({"messages": as_json})):
        for codec in (None, "lz4", "zstd"):
            for start in (pa.ipc.new_stream, pa.ipc.new_file):
                out = io.BytesIO()
                with start(out, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
                    writer.write_table(table, 3)
                yield out.getvalue()


def archive_seeds(_: str) -> Iterator[bytes]:
    members = {"d/train.jsonl": "\n".join(map(json.dumps, TEXTS)).encode(), "d/é.txt": TEXTS[0].encode()}
    for packing in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        zipped, tarred = io.BytesIO(), io.BytesIO()
        with zipfile.ZipFile(zipped, "w", packing) as first, tarfile.open(fileobj=tarred, mode="w") as second:
            for name, data in members.items():
                first.writestr(name, data)
                member = tarfile.TarInfo(name)
                member.size = len(data)
                second.addfile(member, io.BytesIO(data))
        yield from (zipped.getvalue(), tarred.getvalue(), gzip.compress(tarred.getvalue()))
        members["inner.zip"] = zipped.getvalue()


def parquet_seeds(_: str) -> Iterator[bytes]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({"text": [*TEXTS, None] * 8, "n": range(48), "x": [0.5, None] * 24, "chat": [*CHATS, None] * 8})
    encodings = [
        None,
        {"text": "PLAIN", "n": "PLAIN"},
        {"text": "DELTA_BYTE_ARRAY", "n": "DELTA_BINARY_PACKED", "x": "BYTE_STREAM_SPLIT"},
        {"text": "DELTA_LENGTH_BYTE_ARRAY"},
    ]
    for codec in ("none", "snappy", "gzip", "zstd", "lz4"):
        for version in ("1.0", "2.0"):
            for encoding in encodings:
                out = pa.BufferOutputStream()
                options = {"column_encoding": encoding, "use_dictionary": not encoding, "data_page_version": version}
                pq.write_table(table, out, compression=codec, store_schema=False, write_statistics=False, **options)
                yield out.getvalue().to_pybytes()


def made_by(program: str, pattern: str, *commands: str) -> Iterator[bytes]:
    """Prepares a tiny dataset, runs the commands, and yields the files that match."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.jsonl").write_text("\n".join(map(json.dumps, TEXTS)))
        env = {"PATH": os.environ["PATH"], "HOME": folder, "AUTORESEARCH_CACHE": folder}
        for command in ("prepare tiny --from in.jsonl --vocab 300", *commands):
            subprocess.run([program, *command.split()], cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
        yield from (path.read_bytes() for path in Path(folder).rglob(pattern))


def shard_seeds(program: str) -> Iterator[bytes]:
    for shard in made_by(program, "*.bin"):
        yield shard[:12] + (300).to_bytes(4, "little") + shard[16:]


def tokenizer_seeds(program: str) -> Iterator[bytes]:
    for tokenizer in made_by(program, "tokenizer-*"):
        yield from (tokenizer + b"\n" + text.encode() for text in TEXTS)


def plan_seeds(program: str) -> Iterator[bytes]:
    train = "train --dataset tiny --backend cpu --steps 1 --seq 16 --eval-tokens 64 --no-record --weights-only"
    commands = [f"{train} --set DEPTH={depth} --save {depth}.safetensors" for depth in (1, 2)]
    for checkpoint in made_by(program, "*.safetensors", *commands):
        header = json.loads(checkpoint[8 : 8 + int.from_bytes(checkpoint[:8], "little")])
        yield header["__metadata__"]["plan"].encode()


def safetensors_seeds(program: str) -> Iterator[bytes]:
    for dtype, each in (("F32", 4), ("BF16", 2), ("F64", 8), ("I32", 4)):
        entries = {
            n: {"dtype": dtype, "shape": [2, 1], "data_offsets": [2 * each * n, 2 * each * (n + 1)]} for n in (0, 1)
        }
        header = json.dumps(entries).encode()
        yield len(header).to_bytes(8, "little") + header + bytes(4 * each)
    train = "train --dataset tiny --backend cpu --steps 1 --seq 16 --eval-tokens 64 --no-record --weights-only"
    small = "--set DEPTH=1 --set ASPECT_RATIO=16 --set HEAD_DIM=16"
    yield from made_by(program, "*.safetensors", f"{train} {small} --save model.safetensors")


def results_seeds(_program: str) -> Iterator[bytes]:
    rows = [
        "exp description val_bpb peak_mem_gb status",
        "a DEPTH=8 1.5 9 keep",
        'b "DEPTH=9" 1,4 12 keep',
        "c x 0 0 crash",
    ]
    for delimiter in "\t;":
        yield "\n".join(rows).replace(" ", delimiter).encode()


def formula_seeds(_program: str) -> Iterator[bytes]:
    yield b"u = x - mean(x, 2); u *= v; u / rms(u) + prev(n * y, 2) * mask(0.1, 4) + noise()"
    yield b"x > 0 && !(y <= s) ? clamp(x ^ 2, -1e3f, t) : softmax(lerp(h, y, 0.5), 4) ** -y"
    yield b"logsumexp(gelu(x)) - amax(stop_gradient(y)) + position() * channel() / width() + pow(abs(x), s)"


SEEDS: dict[str, Callable[[str], Iterator[bytes]]] = {
    "archive": archive_seeds,
    "arrow": arrow_seeds,
    "csv": csv_seeds,
    "formula": formula_seeds,
    "jsonl": jsonl_seeds,
    "parquet": parquet_seeds,
    "plan": plan_seeds,
    "results": results_seeds,
    "safetensors": safetensors_seeds,
    "shard": shard_seeds,
    "tokenizer": tokenizer_seeds,
}


def main() -> None:
    program, name, folder = sys.argv[1:]
    for index, seed in enumerate(SEEDS[name](program) if name in SEEDS else []):
        Path(folder, f"seed-{index}").write_bytes(seed)


if __name__ == "__main__":
    main()
