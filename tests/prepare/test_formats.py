"""Files as people really save them give the same documents as clean ones, and bad ones a message with the place."""

import bz2
import codecs
import csv
import gzip
import json
import lzma
import random

import pytest

from tests.prepare.corpora import WESTERN, as_csv, as_jsonl, documents, prepared, read_back, refusal, save

TEXTS = documents(40, words=WESTERN)
CSV, JSONL = as_csv(TEXTS), as_jsonl(TEXTS, ensure_ascii=False)
RECORDS = [json.loads(line) for line in JSONL.splitlines()]


def zstd(data):
    return pytest.importorskip("pyarrow").compress(data, "zstd", asbytes=True)


def in_two_frames(pack):
    return lambda text: pack(text.encode()[:101]) + pack(text.encode()[101:])


SAVINGS = {
    "plain": str.encode,
    "utf-8 mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "no final newline": lambda text: text.removesuffix("\n").encode(),
    "gzip": in_two_frames(gzip.compress),
    "padded gzip": in_two_frames(lambda data: gzip.compress(data) + bytes(70_000)),
    "zstd": in_two_frames(zstd),
    "xz": in_two_frames(lzma.compress),
    "bzip2": in_two_frames(bz2.compress),
    "utf-16 in gzip": lambda text: gzip.compress(text.encode("utf-16")),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_character_sets_and_packings(autoresearch, saving):
    ending = ".gz" if "gzip" in saving else {"zstd": ".zst", "xz": ".xz", "bzip2": ".bz2"}.get(saving, "")
    autoresearch.env["PATH"] = "/nowhere"  # no outside program unpacks
    for name, text in (("a.csv", CSV), ("a.JSONL", JSONL)):
        assert read_back(autoresearch, name + ending, SAVINGS[saving](text)) == sorted(TEXTS)


LINES = [text.replace("\n", " ") for text in TEXTS]
LAYOUTS = {
    "crlf.csv": as_csv(TEXTS, lineterminator="\r\n"),
    "doubled-cr.csv": as_csv(TEXTS, lineterminator="\r\r\n"),
    "cr.csv": as_csv(TEXTS, lineterminator="\r", quoting=csv.QUOTE_ALL),
    "blank-lines.csv": "\n" + as_csv(TEXTS, lineterminator="\n\n") + ",\n",
    "semicolons.csv": as_csv(TEXTS, delimiter=";"),
    "excel-hint.csv": "sep=;\n" + as_csv(TEXTS, delimiter=";"),
    "tabs.tsv": as_csv(TEXTS, delimiter="\t"),
    "tabs.csv": as_csv(TEXTS, delimiter="\t"),
    "title.csv": "My corpus\nexported on Monday, 3 May\n\n" + CSV,
    "padded-title.csv": "My corpus,\n,\n" + as_csv(TEXTS, ("id", "body")),
    "capital.csv": as_csv(TEXTS, ("ID", " Text ")),
    "only-text-column.csv": as_csv(TEXTS, ("", "content")),
    "missing-number.csv": as_csv(TEXTS, ("n", "body")).replace("\n3,", "\nN/A,"),
    "no-header.csv": CSV.removeprefix("id,text\n"),
    "joined.csv": as_csv(TEXTS[:9]) + as_csv(TEXTS[9:]),
    "crlf.jsonl": JSONL.replace("\n", "\r\n"),
    "blank-lines.jsonl": "\n" + JSONL.replace("\n", "\n \n"),
    "capital.ndjson": as_jsonl(TEXTS, "Text"),
    "only-text-key.jsonl": as_jsonl(TEXTS, "content"),
    "joined.jsonl": as_jsonl(TEXTS[:9]) + "\ufeff" + as_jsonl(TEXTS[9:]),
    "nulls.jsonl": '{"text": null}\n{"text": NaN, "x": [-Infinity, {"text": 1}]}\n{"text": " "}\n' + JSONL,
    "array.json": json.dumps(RECORDS, indent=2),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(autoresearch, name):
    assert read_back(autoresearch, name, LAYOUTS[name]) == sorted(TEXTS)


def test_unquoted_tables(autoresearch):
    assert read_back(autoresearch, "one.csv", "\n".join(["text", *LINES])) == sorted(LINES)
    quotes = ['"Well," she said', '6" tall', '"a" and "b"']
    assert read_back(
        autoresearch, "raw.tsv", "".join(f"{cell}\tx\n" for cell in ["text", *quotes]), "--replace"
    ) == sorted(quotes)


def test_a_value_is_not_taken_for_the_header(autoresearch):
    message = refusal(autoresearch, "a.csv", "kind,body\n" + "".join(f"text,story {i}\n" for i in range(9)))
    assert "'kind', 'body'" in message


def test_json_escapes(autoresearch):
    lines = r'"a\u0000b" "\ud83d\ude00 \ud83d x" "\/\b\f\r\u00E9"'
    assert read_back(autoresearch, "a.jsonl", lines) == sorted(["a\0b", "😀 \ufffd x", "/\b\f\ré"])


@pytest.mark.parametrize("seed", range(3))
def test_random_documents_round_trip(autoresearch, seed):
    """Over 1 MB, so that records, characters and line ends straddle the readers' blocks."""
    chance = random.Random(seed)
    letters = ['"', '""', ",", ";", "\t", "\n", "\r\n", "\\", " ", "é", "你", "😀", "{", "]"]
    texts = [
        f"{i}:" + "".join(chance.choices([*letters, f"words {i} of{i} " * 40], k=chance.randrange(200)))
        for i in range(400)
    ]
    encoding = ["utf-8", "utf-16", "utf-8-sig"][seed]
    table = as_csv(texts, delimiter=",;\t"[seed], lineterminator="\r\n").encode(encoding)
    assert len(table) > 1 << 20
    assert read_back(autoresearch, "a.csv", table) == sorted(texts)
    assert read_back(autoresearch, "a.jsonl", as_jsonl(texts, ensure_ascii=seed == 0).encode(encoding)) == sorted(texts)


@pytest.mark.parametrize("count", [30, 14000])
def test_one_text_file_is_cut_between_paragraphs(autoresearch, count):
    paragraphs = [text.replace("\n", " ") + "\n\n" for text in documents(count, longest=4 if count < 100 else 30)]
    text = "".join(paragraphs)
    parts = read_back(autoresearch, "book.txt", text)
    assert len(parts) > 8 and max(len(part.encode()) for part in parts) <= 4096
    assert sorted(line + "\n\n" for part in parts for line in part.split("\n\n") if line) == sorted(paragraphs)
    assert read_back(autoresearch, "book.txt", text.replace("\n", "\r\n").encode("utf-16")) == parts
    for line_end in ("\r", "\r\r\n"):
        assert read_back(autoresearch, "book.txt", text.replace("\n", line_end)) == parts


def test_text_without_spaces_is_cut_between_characters(autoresearch):
    text = "".join(map(chr, range(0x4E00, 0x6000)))
    assert "".join(read_back(autoresearch, "a.txt", text)) == text + "\n"
    assert read_back(autoresearch, "a.txt", text) == read_back(autoresearch, "a.txt", text + "\n")


def test_a_first_record_longer_than_a_block(autoresearch):
    texts = ["long, " * 200_000, "b", "c"]
    assert read_back(autoresearch, "a.csv", as_csv(texts, ("id", "body"))) == sorted(texts)


def test_a_folder(autoresearch):
    for i, text in enumerate(TEXTS[:30]):
        save(autoresearch, f"src/{i % 3}/{i}.py", text)
    save(autoresearch, "src/more.jsonl.gz", gzip.compress(as_jsonl(TEXTS[30:]).encode()))
    save(autoresearch, "src/package.json", settings := '{\n "name": "a",\n "main": "b"\n}\n')
    save(autoresearch, "src/a.bin", random.Random(1).randbytes(3000))
    save(autoresearch, "src/b.pyc", b"\xa7\r\r\n\0\0\0\0code")
    save(autoresearch, "src/empty.py", "")
    save(autoresearch, "src/.git/config", "hidden")
    (autoresearch.cwd / "src/loop").symlink_to(".")
    (autoresearch.cwd / "src/dangling").symlink_to("nowhere")
    result = autoresearch.json("prepare", "all", "--from", "src/", "--vocab", 270)
    assert (result["files"], result["skipped_binary_files"], result["skipped_empty_documents"]) == (35, 2, 1)
    assert (result["documents"], result["bytes"]) == (41, len("".join([*TEXTS, settings]).encode()))
    chosen = prepared(autoresearch, "some", "--from", "src", "--include", "*.py", "--exclude", "0/")
    assert chosen.all_texts() == sorted(text for i, text in enumerate(TEXTS[:30]) if i % 3)
    assert (
        "no file that --include" in autoresearch("prepare", "x", "--from", "src", "--include", "*.c", status=1).stderr
    )


def test_a_pipe(autoresearch):
    assert prepared(autoresearch, "a", "--from", "/dev/stdin", "--format", "csv", input=CSV).all_texts() == sorted(
        TEXTS
    )


def test_choosing_a_column(autoresearch):
    table = "n,title,body\n" + "".join(f"{i},title {i},body {i}\n" for i in range(3))
    lines = "".join(json.dumps(row | {"n": 1}) + "\n" for row in csv.DictReader(table.splitlines()))
    for name, text in (("a.csv", table), ("a.jsonl", lines)):
        assert "several columns hold text: 'title', 'body'; choose one with --column" in refusal(
            autoresearch, name, text
        )
        assert "'bdy' is missing; the candidates for --column are" in refusal(
            autoresearch, name, text, "--column", "bdy"
        )
    for name, text in (("a.csv", table), ("a.jsonl", lines)):
        assert read_back(autoresearch, name, text, "--column", "BODY") == ["body 0", "body 1", "body 2"]


FAULTS = {
    "cut.jsonl": (JSONL[:-9], "line 40: the file ends inside this record"),
    "broken.jsonl": (
        '{"text": "a"}\n\n{"text": "b}\n{"text": "c"}\n',
        "line 3: not valid JSON: expected a closing quote",
    ),
    "python.jsonl": ("{'text': 'a'}\n", "line 1: not valid JSON: expected a key in double quotes at"),
    "lacking.jsonl": ('{"text": "a"}\n{"body": "b"}\n', "line 2: column 'text' is missing"),
    "number.jsonl": ('{"text": "a"}\n{"text": 5, "b": "c"}\n', "line 2: column 'text' does not hold text"),
    "deep.jsonl": ('{"text": ' + "[" * 100_000, "line 1: not valid JSON: expected at most 200 levels"),
    "cut.json": (json.dumps(RECORDS)[:-1], "line 1: the file ends before its array does"),
    "cut.csv": ('id,text\n1,"a\nb"\n2,"c', "line 4: a quote opens here and never closes"),
    "ragged.csv": ("id,text\n1,a\n2,b\n3,c, d\n", "line 4: the record has 3 fields where the first has 2"),
    "cut.jsonl.gz": (gzip.compress(JSONL.encode())[:-20], "its gzip data is truncated at byte"),
    "wrong.txt.gz": (gzip.compress(JSONL.encode())[:-8] + bytes(8), "its gzip data is corrupt near byte"),
    "picture.png": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "it is binary"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_placed(autoresearch, name):
    contents, words = FAULTS[name]
    assert f"{name}: {words}" in refusal(autoresearch, name, contents)


@pytest.mark.parametrize("pack", [gzip.compress, zstd, lzma.compress, bz2.compress])
def test_damaged_packing_is_never_taken_for_the_end(autoresearch, pack):
    whole, large = pack(JSONL.encode()), pack(JSONL.encode() * 100)
    for damaged in (whole[:-5], large[:-5], whole + whole[:3], large + b"?" + whole[1:], pack(b"") + whole[:3]):
        assert "; get the file again" in refusal(autoresearch, "a.jsonl", damaged)
    assert "the corpus is empty" in refusal(autoresearch, "a.txt", pack(b""))


def test_a_long_zstd_window_is_read(autoresearch):
    text = as_jsonl(["one", "two", "three"]).encode()
    start = b"\x28\xb5\x2f\xfd\x00\xa8"  # a window of 2 GiB; one raw block follows
    (autoresearch.cwd / "a.jsonl.zst").write_bytes(start + (8 * len(text) + 1).to_bytes(3, "little") + text)
    assert autoresearch.json("prepare", "long", "--from", "a.jsonl.zst")["documents"] == 3


def test_too_little_text(autoresearch):
    assert "the corpus is empty" in refusal(autoresearch, "a.txt", "\n\n")
    assert "the corpus is empty" in refusal(autoresearch, "a.csv", "id,text\n")
    assert "2 distinct documents; it needs at least 3" in refusal(autoresearch, "a.jsonl", as_jsonl(["a", "b", "a"]))


@pytest.mark.long
@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.csv.gz"])
def test_limits(autoresearch, name):
    start, end = (b'{"text": "', b'"}') if "json" in name else (b'text\nfirst\n"', b'"')
    megabyte = gzip.compress(b"a" * (1 << 20))
    for size, words in ((65, "past the limit of 64 MiB"), (10_000, "past the limit of 128 MiB")):
        assert words in refusal(autoresearch, name, gzip.compress(start) + size * megabyte + gzip.compress(end))
