"""A stored dataset that was made without a guard gets a clean version before a new training uses it."""

import hashlib
import json
import struct

import pytest

from tests.prepare.corpora import as_jsonl, documents, prepared, save
from tests.prepare.reference import Prepared

BRIEF = ("--dataset", "mine", "--steps", 1, "--seq", 32, "--eval-tokens", 256, "--set", "DEPTH=1", "--no-record")


def shard_of(dataset, texts):
    """Writes a training shard with a token for each byte, and returns its entry."""
    tokens, index = [], b""
    for text in texts:
        index += struct.pack("<QII", len(tokens), 1 + len(text.encode()), 0)
        tokens += [dataset.bos, *text.encode()]
    data = dataset.shards("val")[0].read_bytes()[:16] + struct.pack(f"<{len(tokens)}H", *tokens)
    data += bytes(-len(data) % 8) + index + struct.pack("<QQ", len(tokens), len(texts))
    digest = hashlib.sha256(data).hexdigest()
    (dataset.folder / f"train-{digest[:16]}.bin").write_bytes(data)
    counts = {"size": len(data), "documents": len(texts), "tokens": len(tokens)}
    return dataset.manifest["shards"][0] | counts | {"split": "train", "sha256": digest}


def store_unguarded(dataset, shards):
    stored = {key: value for key, value in dataset.manifest.items() if key not in ("guarded", "splits")}
    (dataset.folder / "manifest.json").write_text(json.dumps(stored | {"shards": shards}))


@pytest.fixture
def dataset(autoresearch):
    save(autoresearch, "a.jsonl", as_jsonl([text for text in documents(400, longest=90) if len(text) > 200]))
    return prepared(autoresearch, "mine", "--from", "a.jsonl", "--vocab", 300)


def near_copies(dataset, split):
    return [f"Reposted: {text} Thanks." for text in dataset.texts(split)]


def test_a_new_training_gets_a_clean_version_and_a_checkpoint_keeps_its_own(autoresearch, dataset):
    fresh, copies = documents(20, seed=1), near_copies(dataset, "val")
    added = [shard_of(dataset, fresh + copies), shard_of(dataset, near_copies(dataset, "heldout"))]
    store_unguarded(dataset, dataset.manifest["shards"] + added)
    leaky = autoresearch.json("prepare", "mine")["hash"]
    autoresearch("train", *BRIEF, "--dataset-version", leaky, "--save", "m.safetensors")
    score = autoresearch.json("eval", "m.safetensors")["val_bpb"]

    assert "new trainings use a version without them" in autoresearch("train", *BRIEF).stderr
    clean = Prepared(dataset.folder)
    assert clean.all_texts() == sorted(dataset.all_texts() + fresh) and clean.shards("val") == dataset.shards("val")
    assert autoresearch.json("eval", "m.safetensors")["val_bpb"] == score
    assert "near copies" not in autoresearch("train", *BRIEF).stderr


def test_one_without_copies_keeps_its_hash(autoresearch, dataset):
    store_unguarded(dataset, dataset.manifest["shards"])
    autoresearch("train", *BRIEF)
    after = Prepared(dataset.folder).manifest
    assert after["guarded"] and after["shards"] == dataset.manifest["shards"]


def test_one_with_nothing_but_copies_is_refused(autoresearch, dataset):
    scored = [shard for shard in dataset.manifest["shards"] if shard["split"] != "train"]
    store_unguarded(dataset, [*scored, shard_of(dataset, near_copies(dataset, "val"))])
    assert "all of its training documents are near copies" in autoresearch("train", *BRIEF, status=1).stderr
