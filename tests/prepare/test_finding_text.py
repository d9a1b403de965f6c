"""What is not the text is never taken for it, and what is the text is not refused."""

import contextlib
import gzip
import hashlib
import json
import uuid

import pytest

from tests.prepare.corpora import as_csv, as_jsonl, as_parquet, as_zip, lines, prepared, read_back, refusal, save
from tests.prepare.hub import Hub

STORIES = [f"On day {i} the miller mended a kite, and the fox counted lamps." for i in range(10, 40)]
JSONL = as_jsonl(STORIES)
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4f' * 32}\nsize 146000000\n"


def tables(values, column):
    pytest.importorskip("pyarrow")
    return {
        "a.jsonl": as_jsonl(values, column),
        "a.csv": as_csv(values, ("n", column)),
        "a.parquet": as_parquet({"n": range(len(values)), column: values}),
    }


def folder(autoresearch, files):
    for name, contents in files.items():
        save(autoresearch, f"in/{name}", contents)
    return ["mine", "--from", "in", "--vocab", 270]


NOT_TEXT = {
    "ids": (lambda i: f"conv_{i:03}", "ids, labels"),
    "ids with a space": (lambda i: f"Item {i}", "ids, labels"),
    "uuids": (lambda i: str(uuid.uuid5(uuid.NAMESPACE_DNS, str(i))), "hashes"),
    "hashes": (lambda i: hashlib.sha256(bytes(i)).hexdigest(), "hashes"),
    "urls": (lambda i: f"https://example.org/a?page={i}", "URLs"),
    "paths": (lambda i: f"My Pictures/summer trip/{i}.jpg", "paths"),
    "times": (lambda i: f"2024-05-{i + 1:02}T10:00:00Z", "dates"),
    "dates in words": (lambda i: f"Friday, {i + 1} May 2024 10:00 GMT", "dates"),
    "labels": (lambda i: ["very good indeed", "not so good", "科学与技术类"][i % 3], "labels"),
    "chats as strings": (lambda i: json.dumps([{"role": "user", "content": STORIES[i]}]), "nested records"),
}


@pytest.mark.parametrize("kind", NOT_TEXT)
def test_a_lone_column_that_is_not_text(autoresearch, kind):
    make, words = NOT_TEXT[kind]
    values = [make(i) for i in range(30)]
    for name, contents in tables(values, "value").items():
        message = refusal(autoresearch, name, contents)
        assert f"{name}: column 'value' holds" in message and words in message and "--column" in message
    assert set(read_back(autoresearch, "a.jsonl", as_jsonl(values, "value"), "--column", "value")) == set(values)


def test_urls_under_any_name_and_in_small_files(autoresearch):
    urls = [f"https://example.org/{i}" for i in range(6)]
    assert "column 'text' holds URLs" in refusal(autoresearch, "a.jsonl", as_jsonl(urls))
    assert "its lines are URLs" in refusal(autoresearch, "a.txt", "\n".join(urls))
    words = folder(autoresearch, {f"{i}.jsonl": as_jsonl([url], "source") for i, url in enumerate(urls)})
    assert "column 'source' holds URLs" in autoresearch("prepare", *words, status=1).stderr


def test_json_without_columns(autoresearch):
    assert "its strings are ids" in refusal(autoresearch, "a.json", json.dumps([f"conv_{i}" for i in range(9)]))
    rows = lines([f"conv_{i}", story] for i, story in enumerate(STORIES))
    assert "line 2: the record is neither an object nor a string" in refusal(autoresearch, "a.jsonl", rows)
    assert read_back(autoresearch, "a.json", json.dumps(STORIES)) == STORIES


def test_a_hubs_dataset_is_judged_too(autoresearch):
    ids = as_jsonl([f"conv_{i}" for i in range(99)], "key")
    with contextlib.closing(Hub()) as hub:
        env = {"HF_ENDPOINT": hub.url}
        for repo, contents, words in (("some/ids", ids, "'key' holds ids"), ("some/pointer", POINTER, "Git LFS")):
            hub.publish(repo, {"train.jsonl": contents.encode()})
            assert words in autoresearch("prepare", f"hf:{repo}", env=env, status=1).stderr
        hub.publish("some/stories", {"a.txt": "<|endoftext|>".join(STORIES).encode(), "LICENSE.txt": b"Anyone may."})
        assert prepared(autoresearch, "hf:some/stories", "--vocab", 270, env=env).all_texts() == STORIES


TEXT = {
    "short": [f"{who} {did}." for who in ("Ann", "Bo", "Cy", "Di") for did in ("ran", "sat", "won")],
    "chinese": [f"{who}今天去了{where}" for who in "我你他她" for where in ("学校", "商店", "公园")],
    "code": [f"import os\n\nprint(os.path.join('a/b', '{i}.txt'))\n" for i in range(12)],
    "links in sentences": [f"https://example.org/{i} has the map of the lane" for i in range(12)],
}


@pytest.mark.parametrize("kind", TEXT)
def test_a_lone_column_of_text(autoresearch, kind):
    for name, contents in tables(TEXT[kind], "body").items():
        assert read_back(autoresearch, name, contents) == sorted(TEXT[kind])


def test_short_sentences_without_a_header(autoresearch):
    assert read_back(autoresearch, "a.csv", "\n".join(TEXT["short"])) == TEXT["short"]


def test_text_beside_nested_metadata(autoresearch):
    records = [{"body": story, "meta": {"url": "https://example.org/" + "a" * 99, "n": [1]}} for story in STORIES]
    assert read_back(autoresearch, "a.jsonl", lines(records)) == STORIES


def test_text_that_the_first_record_lacks(autoresearch):
    records = [{"title": story[:20], "body": story if i else None} for i, story in enumerate(STORIES)]
    assert "'body' holds text" in refusal(autoresearch, "a.jsonl", lines(records))


def test_the_column_and_a_sample_are_printed(autoresearch):
    save(autoresearch, "a.jsonl", as_jsonl(["Red \x1b[31m\x07\x9b\nsky at night.", *STORIES], "bo\x1bdy"))
    said = autoresearch("prepare", "a", "--from", "a.jsonl", "--vocab", 270).stderr
    assert "reading column 'bo\ufffddy' of a.jsonl: \"Red \ufffd[31m\ufffd\ufffd sky at night.\"\n" in said


@pytest.mark.parametrize("name", ["wiki_00", "a.txt", "a.csv", "a.parquet", "a.gz", "in/AA/wiki_00", "in/a.md"])
def test_json_lines_under_any_name(autoresearch, name):
    save(autoresearch, name, gzip.compress(JSONL.encode()) if name == "a.gz" else JSONL)
    assert prepared(autoresearch, "a", "--from", name.split("/")[0], "--vocab", 270).all_texts() == STORIES


def test_a_pipe_is_known_by_its_content(autoresearch):
    for i, text in enumerate([JSONL, as_csv(STORIES), json.dumps([{"text": story} for story in STORIES], indent=1)]):
        assert prepared(autoresearch, f"a{i}", "--from", "/dev/stdin", input=text).all_texts() == STORIES


@pytest.mark.parametrize("start", ["[1] A note.", "{braces} first.", '"Hello."\n"Goodbye."', "Yes, no"])
def test_text_that_starts_as_a_table_does(autoresearch, start):
    text = "\n\n".join([start, *STORIES]) + "\n"
    assert sorted("".join(read_back(autoresearch, "a.txt", text))) == sorted(text)


UNREAD = {
    "a.parquet": (POINTER, "git lfs pull"),
    "a.txt": (POINTER, "git lfs pull"),
    "a.csv": (POINTER.replace("\n", "\r\n"), "git lfs pull"),
    "a.bin": (POINTER, "git lfs pull"),
    "a.db": (b"SQLite format 3\0" + JSONL.encode(), "export its text as CSV"),
}
DESCRIPTIONS = {
    "README.md": "---\nlicense: mit\n---\n# Stories\n" + "They are about a miller.\n" * 200,
    "LICENSE": "Permission is granted to anyone.\n" * 100,
    "dataset_infos.json": json.dumps({"default": {"description": "Stories about a miller."}}, indent=1),
    "about.json": json.dumps({"rows": 30, "note": "Made on a rainy day."}),
    "stories.py": "import datasets\n" * 300,
}


@pytest.mark.parametrize("name", UNREAD)
def test_data_that_is_not_read_is_named(autoresearch, name):
    contents, advice = UNREAD[name]
    words = folder(autoresearch, {**DESCRIPTIONS, f"data/{name}": contents, "data/more.jsonl": JSONL})
    for message in (refusal(autoresearch, name, contents), autoresearch("prepare", *words, status=1).stderr):
        assert f"{name}: " in message and advice in message


@pytest.mark.parametrize("name", ["train.jsonl", "train.txt"])
def test_a_clone_gives_only_its_data(autoresearch, name):
    words = folder(autoresearch, {**DESCRIPTIONS, name: JSONL if "json" in name else "<|endoftext|>".join(STORIES)})
    assert "not the text: in/LICENSE, in/README.md, in/about.json" in autoresearch("prepare", *words).stderr
    assert prepared(autoresearch, *words).all_texts() == STORIES


def test_a_folder_whose_data_is_missing_or_in_doubt(autoresearch):
    def refused(files):
        return autoresearch("prepare", *folder(autoresearch, files), status=1).stderr

    assert "has no data files" in refused(DESCRIPTIONS)
    assert "train.npy: it is binary" in refused({"train.npy": b"\x93NUMPY" + bytes(9000), "notes.txt": STORIES[0]})
    message = refused({"a.jsonl": JSONL * 4, "b.jsonl": as_jsonl(STORIES, "title")})
    assert "a.jsonl has its text in column 'text', and in/b.jsonl in 'title'" in message


def test_a_file_for_each_record(autoresearch):
    files = {f"{i}.json": json.dumps({"id": str(i), "text": story}, indent=1) for i, story in enumerate(STORIES)}
    assert prepared(autoresearch, *folder(autoresearch, files)).all_texts() == STORIES


def test_a_source_tree_is_read_whole(autoresearch):
    text = {f"{i}.py": f'# cut at <|endoftext|> here\nEOS{i} = """\n<|endoftext|>\n"""\n' for i in range(12)}
    text |= {"README.md": "The <|endoftext|> token.\n", "LICENSE": "Anyone may.\n", "package.json": '{"text": "a"}\n'}
    others = {
        "logo.png": POINTER,
        "old.zip": as_zip({"a.jsonl": JSONL}),
        "ids.csv": "key\na1\na2\n",
        "b.json": '[{"a": "x", "b": "y"}]',
    }
    assert prepared(autoresearch, *folder(autoresearch, text | others)).all_texts() == sorted(text.values())


@pytest.mark.parametrize(
    "form", ["{}<|endoftext|>", "{}<|endoftext|>\r\n", "<|startoftext|>{}<|end_of_text|>\n", "<s>{}</s>", "{}<EOS> "]
)
def test_documents_are_cut_at_markers(autoresearch, form):
    stories = [*STORIES, '"Go," she said. "Now."', '"No," he said.', 'It is `<|endoftext|>`, or <s>was</s> "<eos>".']
    text = "".join(map(form.format, stories))
    assert read_back(autoresearch, "a.txt", text) == sorted(stories)
    assert read_back(autoresearch, "a.jsonl", as_jsonl([text])) == sorted(stories)


def test_markers_straddle_blocks(autoresearch):
    stories = [f"Story {i} is short.\n" for i in range(70_000)]
    long = "".join(f"Paragraph {i}" + " goes on" * 300 + ".\n\n" for i in range(600))
    text = "<|endoftext|>\n".join([*stories[:35_000], long, *stories[35_000:]])
    assert read_back(autoresearch, "a.txt", text) == sorted(stories + [f"{p}\n\n" for p in long.split("\n\n") if p])
