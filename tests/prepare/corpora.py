"""Seeded documents, and the ways of saving and preparing them that the tests share."""

import csv
import io
import json
import random
import tarfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tests.prepare.reference import Prepared

WESTERN = ["the", "quick", "fox's", "naïve", "café", "“quoted”", '"plain"', "1234", "a,b;c", "end.\n", "x\ty", "\\n"]
WORLD = [*WESTERN, "привет", "мир", "你好世界", "こんにちは", "مرحبا", "😀", "e\u0301", "<|reserved_0|>"]


def documents(count: int, seed: int = 0, words: list[str] = WORLD, longest: int = 30) -> list[str]:
    chance = random.Random(seed)
    return [f"doc{seed}-{i} " + " ".join(chance.choices(words, k=chance.randrange(longest))) for i in range(count)]


def as_jsonl(texts: list[str], key: str = "text", **options: Any) -> str:
    return "".join(json.dumps({"id": i, key: text}, **options) + "\n" for i, text in enumerate(texts))


def as_csv(texts: list[str], header: tuple[str, ...] = ("id", "text"), **options: Any) -> str:
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **options}).writerows([header, *enumerate(texts)])
    return out.getvalue()


def as_parquet(columns: dict[str, Any], **options: Any) -> bytes:
    import pyarrow
    import pyarrow.parquet

    out = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), out, **options)
    return out.getvalue()


def save(autoresearch: Any, name: str, contents: str | bytes) -> Path:
    path: Path = autoresearch.cwd / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


def prepared(autoresearch: Any, *words: object, **options: Any) -> Prepared:
    return Prepared(autoresearch.json("prepare", *words, **options)["path"])


def read_back(autoresearch: Any, name: str, contents: str | bytes, *words: object) -> list[str]:
    """The documents that --from finds in a file, sorted."""
    return prepared(
        autoresearch, "mine", "--from", save(autoresearch, name, contents), "--vocab", 270, *words
    ).all_texts()


def refusal(autoresearch: Any, name: str, contents: str | bytes, *words: object) -> str:
    save(autoresearch, name, contents)
    message: str = autoresearch("prepare", "mine", "--from", name, *words, status=1).stderr
    assert not list(autoresearch.home.rglob("manifest.json"))
    return message


def as_arrow(table: Any, form: str = "stream", rows: int | None = None, **options: Any) -> bytes:
    import pyarrow

    out = io.BytesIO()
    start = pyarrow.ipc.new_stream if form == "stream" else pyarrow.ipc.new_file
    with start(out, table.schema, options=pyarrow.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return out.getvalue()


def as_zip(members: dict[str, Any], packing: int = zipfile.ZIP_DEFLATED) -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", packing) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return out.getvalue()


def as_tar(members: dict[str, Any], form: int = tarfile.PAX_FORMAT) -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=form) as archive:
        for name, contents in members.items():
            data = contents.encode() if isinstance(contents, str) else contents
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return out.getvalue()


def lines(records: Iterable[Any]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)
