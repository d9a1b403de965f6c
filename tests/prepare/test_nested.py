"""Chats, nested columns and JSON tables give their text, and the same text in every format."""

import json

import pytest

from tests.prepare.corpora import as_arrow, as_parquet, lines, prepared, read_back, refusal, save

pyarrow = pytest.importorskip("pyarrow")

STORIES = [f"On day {i} the miller mended a kite, and the “fox” counted lamps." for i in range(10, 40)]
CHATS = [f"user: Tell a story.\n\nassistant: {story}\nThe end." for story in STORIES]


def in_each_format(records):
    table = pyarrow.Table.from_pylist(records)
    small_pages = {"data_page_size": 1, "write_batch_size": 3, "use_dictionary": False, "row_group_size": 17}
    return {
        "a.jsonl": lines(records),
        "a.parquet": as_parquet(table.to_pydict(), **small_pages),
        "b.parquet": as_parquet(table.to_pydict(), data_page_version="2.0", use_compliant_nested_type=False),
        "a.arrow": as_arrow(table, rows=7),
    }


def turns(story):
    return [{"content": "Tell a story.", "role": "user"}, {"content": f"{story}\nThe end.", "role": "assistant"}]


def parts(*texts):
    return [{"type": "image", "text": None}, *({"type": "text", "text": text} for text in texts)]


CHAT_FORMS = {
    "messages": lambda s: {"prompt": "Tell a story.", "messages": [{"role": "tool", "content": None}, *turns(s)]},
    "sharegpt": lambda s: {
        "id": f"conv_{s[7:9]}",
        "conversations": [{"from": "human", "value": "Tell a story."}, {"from": "gpt", "value": f"{s}\nThe end."}],
    },
    "parts": lambda s: {
        "log": [
            {"role": "user", "content": parts("Tell a story.")},
            {"role": "assistant", "content": parts(s, "The end.")},
        ]
    },
    "lists side by side": lambda s: {"chat": {"from": ["human", "gpt"], "value": ["Tell a story.", f"{s}\nThe end."]}},
}


@pytest.mark.parametrize("form", CHAT_FORMS)
def test_chats(autoresearch, form):
    records = [CHAT_FORMS[form](story) for story in STORIES]
    column = list(records[0])[-1]
    records[1:1] = [records[0] | {column: None}]
    for name, contents in in_each_format(records).items():
        assert read_back(autoresearch, name, contents) == CHATS
        assert read_back(autoresearch, name, contents, "--column", column.upper()) == CHATS


def test_chats_whose_content_is_of_mixed_types(autoresearch):
    chats = [[turns(s)[0], {"role": "assistant", "content": parts(s, "The end.")}] for s in STORIES]
    assert read_back(autoresearch, "a.jsonl", lines({"id": "a", "messages": chat} for chat in [[], *chats])) == CHATS
    assert read_back(autoresearch, "a.json", json.dumps(chats)) == CHATS
    stored = pyarrow.array([[json.dumps(turn) for turn in chat] for chat in chats]).cast(pyarrow.list_(pyarrow.json_()))
    assert read_back(autoresearch, "a.parquet", as_parquet({"messages": stored})) == CHATS
    assert read_back(autoresearch, "a.arrow", as_arrow(pyarrow.table({"messages": stored}))) == CHATS


def test_a_file_for_each_chat(autoresearch):
    for i, story in enumerate(STORIES):
        save(autoresearch, f"in/{i}.json", json.dumps({"messages": turns(story)}, indent=1))
    assert prepared(autoresearch, "a", "--from", "in", "--vocab", 270).all_texts() == CHATS


def test_a_nested_column(autoresearch):
    records = [{"url": f"https://example.org/{s[7:9]}", "doc": {"n": 1, "text": s, "lang": "en"}} for s in STORIES]
    records.insert(0, {"url": "https://example.org/", "doc": {"n": 0, "text": None, "lang": "en"}})
    for name, contents in in_each_format(records).items():
        for words in ([], ["--column", "doc.text"]):
            assert read_back(autoresearch, name, contents, *words) == STORIES
        assert "reading column 'doc.text'" in autoresearch("prepare", "mine", "--from", name, "--vocab", 270).stderr


IN_DOUBT = {
    "doc.body": (lambda s: {"url": f"https://example.org/{s[7:9]}", "doc": {"body": s}}, STORIES),
    "chosen": (lambda s: {"id": s[7:9], "chosen": turns(s), "rejected": turns(s.upper())}, CHATS),
    "messages": (lambda s: {"system": " ".join(STORIES), "messages": turns(s)}, CHATS),
    "paragraphs": (lambda s: {"title": s[:20], "paragraphs": [s, "So."]}, [f"{s}\n\nSo." for s in STORIES]),
}


@pytest.mark.parametrize("column", IN_DOUBT)
def test_doubt_is_refused_until_the_column_is_named(autoresearch, column):
    make, texts = IN_DOUBT[column]
    files = in_each_format([make(story) for story in STORIES])
    for name, contents in files.items():
        message = refusal(autoresearch, name, contents)
        assert f"'{column.split('.')[0]}" in message and "--column" in message
    for name, contents in files.items():
        assert read_back(autoresearch, name, contents, "--column", column) == texts


def test_nested_urls_are_not_the_text(autoresearch):
    for name, contents in in_each_format([{"doc": {"text": f"https://example.org/{i}"}} for i in range(30)]).items():
        assert "column 'doc.text' holds URLs" in refusal(autoresearch, name, contents)


def json_tables(texts, key):
    rows = [{"n": i, key: text} for i, text in enumerate(texts)]
    numbers, values = list(range(len(texts))), [list(row.values()) for row in rows]
    return {
        "columns": {"n": dict(enumerate(numbers)), key: dict(enumerate(texts))},
        "lists": {"n": numbers, key: texts},
        "index": dict(enumerate(rows)),
        "named rows": {f"row{i}": row for i, row in enumerate(rows)},
        "split": {"columns": ["n", key], "index": numbers, "data": values},
        "table": {"schema": {"fields": [{"name": key, "type": "string"}]}, "data": rows},
        "values": values,
        "series": dict(enumerate(texts)),
        "under a key": {"version": "1.0", "about": "Stories about a miller.", "items": rows},
    }


@pytest.mark.parametrize("shape", json_tables([], "text"))
def test_a_table_in_one_json_value(autoresearch, shape):
    for key, indent in (("text", None), ("body", 1)):
        text = json.dumps(json_tables([*STORIES, None], key)[shape], indent=indent)
        assert read_back(autoresearch, "a.json", text) == STORIES
        if shape not in ("values", "series"):
            assert read_back(autoresearch, "a.json", text, "--column", key) == STORIES


def test_a_json_table_of_ids_or_in_doubt(autoresearch):
    for table in json_tables([f"https://example.org/{i}" for i in range(30)], "link").values():
        assert "reading" not in refusal(autoresearch, "a.json", json.dumps(table))
    assert "several keys hold text" in refusal(autoresearch, "a.json", json.dumps({"q": STORIES, "a": CHATS}))
    links = {"train": [{"link": f"https://example.org/{i}"} for i in range(5)]}
    assert "holds URLs" in refusal(autoresearch, "a.json", json.dumps(links), "--column", "train")


def test_splits_under_keys(autoresearch):
    splits = {"test": [{"body": chat} for chat in CHATS], "train": [{"body": story} for story in STORIES]}
    for words in ([], ["--column", "train"], ["--column", "body"], ["--column", "train.body"]):
        assert read_back(autoresearch, "a.json", json.dumps(splits), *words) == STORIES
    said = autoresearch("prepare", "mine", "--from", "a.json", "--vocab", 270).stderr
    assert "left out, as one key is read (--column chooses it): 'test' of a.json" in said


def test_an_object_too_large_to_hold(autoresearch):
    padding = "x" * 300_000
    table = json.dumps({"data": [{"key": padding, "text": story} for story in STORIES]})
    assert "it is truncated" in refusal(autoresearch, "a.json", table[:-9])
    assert read_back(autoresearch, "a.json", table) == STORIES
    records = [{"keys": [padding] * 30, "text": STORIES[0]}, *({"text": story} for story in STORIES[1:])]
    assert read_back(autoresearch, "a.jsonl", lines(records)) == STORIES


@pytest.mark.parametrize("marker", ["\n%\n", "<|sep|>", "§"])
def test_a_marker_that_the_user_names(autoresearch, marker):
    text = marker.join(STORIES[:20]) + "<eos>" + "=*=".join(STORIES[20:])
    words = ["--marker", marker, "--marker", "=*="]
    assert "no --marker is in the text" in refusal(autoresearch, "a.txt", text, "--marker", r"\n")
    assert read_back(autoresearch, "a.txt", text.replace("\n", "\r\n"), *words) == STORIES
    assert read_back(autoresearch, "a.jsonl", lines([{"text": text}]), *words) == STORIES
    autoresearch("prepare", "a", "--from", "a.txt", "--marker", "", status=2)
