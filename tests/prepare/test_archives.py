"""A zip or a tar is read as the folder that it holds."""

import bz2
import gzip
import lzma
import tarfile
import zipfile

import pytest

from tests.prepare.corpora import as_jsonl, as_parquet, as_tar, as_zip, documents, read_back, refusal, save

TEXTS = documents(40)
FOLDER = {
    "./train-set/README.md": "About the data.\n",
    "./train-set/train/naïve.jsonl.gz": gzip.compress(as_jsonl(TEXTS[:20]).encode()),
    "./train-set/test.jsonl": as_jsonl(documents(9, 1)),
    "./train-set/.hidden.txt": "Not this.",
    "__MACOSX/train-set/a.txt": "Nor this.",
    **{f"./train-set/train/{i}.txt": text for i, text in enumerate(TEXTS[20:])},
}
ARCHIVES = {
    "a.zip": lambda: as_zip(FOLDER),
    "stored.zip": lambda: as_zip(FOLDER, zipfile.ZIP_STORED),
    "a.zip.gz": lambda: gzip.compress(as_zip(FOLDER)),
    "a.tar": lambda: as_tar(FOLDER, tarfile.GNU_FORMAT),
    "a.tgz": lambda: gzip.compress(as_tar(FOLDER)),
    "a.tar.xz": lambda: lzma.compress(as_tar(FOLDER)),
    "no-ending": lambda: bz2.compress(as_tar(FOLDER)),
    "nested.zip": lambda: as_zip({"b.tar": as_tar({"c.zip": as_zip(FOLDER)})}),
}


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_is_its_folder(autoresearch, name):
    autoresearch.env["PATH"] = "/nowhere"
    assert read_back(autoresearch, f"in/{name}", ARCHIVES[name]()) == sorted(TEXTS)
    said = autoresearch("prepare", "mine", "--from", "in", "--vocab", 270).stderr
    assert "train/naïve.jsonl.gz" in said and "train-set/test.jsonl" in said


def test_patterns_and_parquet(autoresearch):
    pytest.importorskip("pyarrow")
    members = {"a.parquet": as_parquet({"text": TEXTS}), "b.txt": "Other text.", "old/c.parquet": b"PAR1\x15"}
    words = ["--include", "*.parquet", "--exclude", "old"]
    assert read_back(autoresearch, "a.zip", as_zip(members), *words) == sorted(TEXTS)


def test_a_members_name_is_only_text(autoresearch, tmp_path):
    names = ["../../escaped.jsonl", f"{tmp_path}/escaped.jsonl", "red\x1b[31m.jsonl"]
    members = {name: as_jsonl(TEXTS[i::3]) for i, name in enumerate(reversed(names))}
    link = tarfile.TarInfo("link.txt")
    link.type, link.linkname = tarfile.SYMTYPE, str(save(autoresearch, "private.txt", "Not for training."))
    for name, contents in (("a.zip", as_zip(members)), ("a.tar", link.tobuf() + as_tar(members))):
        assert read_back(autoresearch, name, contents) == sorted(TEXTS)
        assert "\x1b" not in autoresearch("prepare", "mine", "--from", name, "--vocab", 270).stderr
    assert not list(tmp_path.rglob("escaped*")) and not list(tmp_path.parent.glob("escaped*"))


def test_limits_and_damage(autoresearch):
    members = {"a.jsonl": as_jsonl(TEXTS)}
    deep = as_zip(members)
    for _ in range(3):
        deep = as_zip({"a.zip": deep})
    huge = tarfile.TarInfo("a.txt")
    huge.size = 1 << 32
    for name, contents, words in (
        ("a.zip", deep, "nested over 3 deep"),
        ("a.tgz", gzip.compress(huge.tobuf() + bytes(9999)), "over 200 times its size"),
        ("a.zip", as_zip(members)[:-30], "get the file again"),
        ("a.zip", as_zip(members, zipfile.ZIP_STORED).replace(b"doc0-7", b"doc0-8"), "CRC"),
        ("a.tar", as_tar(members)[:2000], "get the file again"),
        ("a.tgz", gzip.compress(as_tar(members))[:-8] + bytes(8), "gzip data is corrupt"),
        ("a.docx", as_zip({"[Content_Types].xml": "<a/>"}), "office document"),
        ("a.zip", as_zip({"a.jsonl": '{"text": "a"}\n{"text": b}\n'}), "a.zip/a.jsonl: line 2"),
    ):
        assert words in refusal(autoresearch, name, contents)
