"""Text that is not UTF-8 and has no byte-order mark is read with --encoding, and never guessed at."""

import pytest

from tests.prepare.corpora import as_csv, as_jsonl, as_parquet, prepared, read_back, refusal, save

SENTENCES = {
    "GBK": "今天早上下了一场大雨。",
    "SHIFT_JIS": "今朝は雨が降りました。",
    "WINDOWS-1251": "Утром шёл сильный дождь.",
    "WINDOWS-1252": "The café is “closed” today.",
    "UTF-16LE": "It rained all morning.",
}


@pytest.mark.parametrize("encoding", SENTENCES)
def test_a_character_set_is_named(autoresearch, encoding):
    texts = [f"{i} {SENTENCES[encoding]}" for i in range(10, 20)]
    forms = {
        "a.jsonl": as_jsonl(texts, ensure_ascii=False),
        "a.csv": as_csv(texts),
        "a.txt": "<|endoftext|>".join(texts),
    }
    for name, text in forms.items():
        message = refusal(autoresearch, name, text.encode(encoding))
        assert f"{name}: " in message and "--encoding" in message
    for name, text in forms.items():
        assert read_back(autoresearch, name, text.encode(encoding), "--encoding", encoding) == texts


def test_characters_straddle_blocks(autoresearch):
    texts = [f"{i} " + SENTENCES["GBK"] * 100 for i in range(100, 700)]
    contents = as_jsonl(texts, ensure_ascii=False).encode("gbk")
    assert len(contents) > 1 << 20
    assert read_back(autoresearch, "a.jsonl", contents, "--encoding", "gbk") == texts


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.csv"])
@pytest.mark.parametrize("stray", [b"\xe9", b"\xf4\x90\x80\x80"])
def test_a_stray_byte_deep_in_a_file_is_placed(autoresearch, name, stray):
    texts = ["plain words " * 100] * 3000 + ["caf# au lait", "the end"]
    text = {"a.txt": "\n".join(texts), "a.jsonl": as_jsonl(texts), "a.csv": as_csv(texts)}[name]
    line, byte = text[: text.index("#")].count("\n") + 1, text.index("#")
    message = refusal(autoresearch, name, text.encode().replace(b"#", stray))
    assert f"{name}: line {line}, byte {byte}: 0x{stray[0]:x} is not valid UTF-8" in message


def test_parquet_strings(autoresearch):
    pytest.importorskip("pyarrow")
    texts = ["a plain one", "and another one", "café au lait"]
    contents = as_parquet({"text": [text.encode("cp1252") for text in texts]})
    assert "row group 0, row 2: 0xe9 is not valid UTF-8" in refusal(autoresearch, "a.parquet", contents)
    assert read_back(autoresearch, "a.parquet", contents, "--encoding", "CP1252") == texts


def test_a_wrong_name(autoresearch):
    assert "no character set named 'klingon'" in refusal(autoresearch, "a.txt", "words", "--encoding", "klingon")
    assert "0xff is not valid GBK" in refusal(autoresearch, "a.txt", b"words \xff\xff", "--encoding", "GBK")


def test_a_folder(autoresearch):
    texts = [f"Café number {i} is open.\n" for i in range(3)]
    for i, encoding in enumerate(["cp1252", "utf-8-sig", "utf-16"]):
        save(autoresearch, f"in/{i}.txt", texts[i].encode(encoding))
    save(autoresearch, "in/logo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x81")
    assert "0.txt: line 1, byte 3: " in autoresearch("prepare", "a", "--from", "in", status=1).stderr
    assert prepared(autoresearch, "a", "--from", "in", "--encoding", "CP1252").all_texts() == texts
    save(autoresearch, "in/0.txt", texts[0].encode("utf-16-le"))
    assert "0.txt: it is binary, or not UTF-8" in autoresearch("prepare", "b", "--from", "in", status=1).stderr
