"""No scored text is in training, or in the other scored split, and no other text is lost for it."""

import itertools
import json
import random
import re
import textwrap

import pytest

from tests.prepare.corpora import as_jsonl, prepared, save
from tests.prepare.hub import Hub

CHANCE = random.Random(0)
LATIN = ["".join(CHANCE.choices("etaoinshrdlucm", k=CHANCE.randint(2, 7))) for _ in range(2000)]
RUSSIAN = [word.translate(str.maketrans("etaoinshrdlucm", "етаоинсхрдлуцм")) for word in LATIN]
CHINESE = [chr(0x4E00 + i) for i in range(2000)]
SCORED = ("val", "heldout")


def texts(count, words=100, seed=1, vocabulary=LATIN, space=" "):
    chance = random.Random(seed)
    return [space.join(chance.choices(vocabulary, k=words)) for _ in range(count)]


def edited(text, number):
    at = random.Random(f"{text}{number}").randrange(len(text))
    return f"{text[:at]}<{number}>{text[at + 3 :]}"


def versions(originals, count):
    return [edited(text, number) for number in range(count) for text in originals]


def cut(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


def windows(documents, size):
    plain = [re.sub(r"\W", "", text.lower()) for text in documents]
    return {text[at : at + size] for text in plain for at in range(max(1, len(text) - size + 1))}


def assert_apart(dataset, size, header=""):
    """No `size` letters in a row are in two splits, outside the header."""
    found = [windows([t.removeprefix(header) for t in dataset.texts(split)], size) for split in ("train", *SCORED)]
    assert all(found) and not any(a & b for a, b in itertools.combinations(found, 2))


def from_texts(autoresearch, documents, *words, name="mine"):
    save(autoresearch, "a.jsonl", as_jsonl(documents))
    return prepared(autoresearch, name, "--from", "a.jsonl", "--vocab", 300, *words)


BASE, SHORT, BOOK = texts(200), texts(300, 9), texts(1, 20_000)[0]
COPIES = {
    "a changed line": (versions(BASE, 2), 30),
    "many versions": (versions(BASE[:40], 15), 30),
    "few files in very many versions": (versions(texts(8, 300), 40), 30),
    "one file in most of the corpus": (BASE + versions(texts(1, seed=2), 300), 30),
    "case and spacing": (BASE + [textwrap.fill(text.upper(), 40, subsequent_indent=" * ") for text in BASE], 30),
    "case outside ASCII": ([f(t) for t in texts(200, vocabulary=RUSSIAN) for f in (str.lower, str.upper)], 30),
    "short, in other case": ([f(text) for text in texts(300, 3) for f in (str.lower, str.title)], 30),
    "inside longer ones": (BASE + [" ".join(BASE[at : at + 10]) for at in range(0, 200, 10)], 30),
    "short, inside longer ones": (SHORT + [f"{a} {b}" for a, b in zip(texts(300, seed=3), SHORT, strict=True)], 30),
    "cut at other places": (cut(BOOK, 1000) + cut(BOOK, 730), 110),
    "Chinese": (versions(texts(200, 150, vocabulary=CHINESE, space=""), 2), 15),
    "a quoted passage": ([f"{text} {BASE[i // 2][:200]}" for i, text in enumerate(texts(200, 300, seed=4))], 30),
}


@pytest.mark.parametrize("kind", COPIES)
def test_copies_stay_in_one_split(autoresearch, kind):
    documents, size = COPIES[kind]
    dataset = from_texts(autoresearch, documents)
    assert_apart(dataset, size)
    assert len(dataset.documents("train")) >= 0.6 * len(documents)


@pytest.mark.parametrize(("licences", "words", "count"), [(1, 150, 200), (1, 20, 200), (5, 40, 200), (1, 20, 4)])
def test_boilerplate_costs_no_document(autoresearch, licences, words, count):
    headers = texts(licences, 120, seed=5)
    documents = [f"{headers[i % licences]}\n{text}" for i, text in enumerate(texts(count, words))]
    dataset = from_texts(autoresearch, documents)
    assert dataset.all_texts() == sorted(documents)
    assert [len(dataset.documents(split)) for split in SCORED] == [max(1, count // 20)] * 2


def test_boilerplate_hides_no_copy(autoresearch):
    (header,) = texts(1, 200, seed=5)
    dataset = from_texts(autoresearch, [f"{header}\n{text}" for text in versions(BASE, 2)])
    assert_apart(dataset, 30, header)
    assert len(dataset.documents("train")) > 320


def test_a_few_shared_passages_cost_no_document(autoresearch):
    documents = BASE + [f"{text} {BASE[i][:200]}" for i, text in enumerate(texts(40, 300, seed=4))]
    dataset = from_texts(autoresearch, documents)
    assert dataset.all_texts() == sorted(documents) and len(dataset.documents("val")) == 12
    assert_apart(dataset, 30)


def test_the_splits_depend_on_neither_order_nor_threads(autoresearch):
    documents = versions(texts(150, 1000), 3)
    first = from_texts(autoresearch, documents)
    assert from_texts(autoresearch, documents[::-1], "--threads", 4, name="b").manifest == first.manifest


def test_a_corpus_of_one_text_is_refused(autoresearch):
    save(autoresearch, "a.jsonl", as_jsonl([BASE[0] + " " * i for i in range(50)]))
    assert "near copies of each other" in autoresearch("prepare", "mine", "--from", "a.jsonl", status=1).stderr


@pytest.fixture
def hub(autoresearch):
    server = Hub()
    autoresearch.env["HF_ENDPOINT"] = server.url
    yield server
    server.close()


def test_a_repositorys_copies_stay_in_one_split(autoresearch, hub):
    (header,) = texts(1, 30, seed=5)
    ordered = [f"{header} {text}" for text in sorted(versions(BASE, 3))]
    lots = [ordered[::2], ordered[1::2], [edited(text, 7) for text in BASE], *([text[:300]] for text in BASE[:20])]
    hub.publish("some/text", {f"{i:02}.jsonl": as_jsonl(lot).encode() for i, lot in enumerate(lots)})
    dataset = prepared(autoresearch, "hf:some/text", "--vocab", 300)
    assert_apart(dataset, 30, header)
    assert len(dataset.documents("train")) > 500 and dataset.texts("val") != sorted(dataset.texts("val"))


def test_added_shards_hold_no_scored_text(autoresearch, hub):
    """The first file fills one shard. The second has a version of each long text, and a licence of its own."""
    first = texts(400, 40) + [str(i) for i in range(97_000)]
    licensed = [f"{BASE[0]} {text}" for text in texts(50, 20, seed=6)]
    second = versions(first[:400], 1) + licensed + [f" {i}." for i in range(300)]
    hub.publish("some/text", {"a.jsonl": as_jsonl(first).encode(), "b.jsonl": as_jsonl(second).encode()})
    before = prepared(autoresearch, "hf:some/text", "--vocab", 270, "--shards", 1)
    assert hub.fetched() == {"a.jsonl"}
    after = prepared(autoresearch, "hf:some/text", "--shards", 2)
    assert after.manifest["shards"][:3] == before.manifest["shards"] and len(after.shards("train")) == 2
    scored = set(after.texts("val") + after.texts("heldout"))
    copies = {edited(text, 0) for text in scored} | {f" {text}." for text in scored}
    wanted = [text for text in first + second if text not in scored and text not in copies]
    assert after.texts("train") == wanted and len(copies & set(second)) > 20


def test_the_parts_of_a_repositorys_document_stay_in_one_split(autoresearch, hub):
    """Without merges a token is a byte, and the short documents end where a part does."""
    documents = [f"{i:014}" for i in range(300)] + versions(BASE[:100], 2)
    hub.publish("some/text", {"a.jsonl": as_jsonl(documents).encode()})
    whole = prepared(autoresearch, "hf:some/text", "--vocab", 260)
    parts = prepared(autoresearch, "hf:some/text", "--split-long", 7, "--replace")
    for split in ("train", *SCORED):
        assert sorted(parts.texts(split)) == sorted(part for text in whole.texts(split) for part in cut(text, 7))


def test_splits_that_hold_copies_are_replaced_only_on_request(autoresearch):
    dataset = from_texts(autoresearch, versions(BASE, 2))
    unchecked = {key: value for key, value in dataset.manifest.items() if key != "splits"}
    (dataset.folder / "manifest.json").write_text(json.dumps(unchecked))
    words = ("prepare", "mine", "--from", "a.jsonl", "--vocab", 300)
    assert "--replace chooses them anew" in autoresearch(*words).stderr
    assert json.loads((dataset.folder / "manifest.json").read_text()) == unchecked
    assert prepared(autoresearch, *words[1:], "--replace").manifest == dataset.manifest
