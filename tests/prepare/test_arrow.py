"""Arrow files as pyarrow writes them, and folders as `save_to_disk` lays them out."""

import gzip
import json

import pytest

from tests.prepare.corpora import as_arrow, as_jsonl, documents, prepared, read_back, refusal, save

pa = pytest.importorskip("pyarrow")

TEXTS = documents(60)
COUNT = len(TEXTS) + 1


def among_other_types(kind):
    numbers, words = pa.array(range(COUNT)), pa.array([f"a word that is number {i}" for i in range(COUNT)])
    tags, offsets = pa.array([0] * COUNT, pa.int8()), numbers.cast(pa.int32())
    columns = {
        "nothing": pa.nulls(COUNT),
        "view": words.cast(pa.string_view()),
        "label": words.dictionary_encode(),
        "sparse": pa.UnionArray.from_sparse(tags, [numbers, words]),
        "dense": pa.UnionArray.from_dense(tags, offsets, [numbers, words]),
        "runs": pa.RunEndEncodedArray.from_arrays([COUNT], [1.5]),
        "pair": pa.array([[1, 2]] * COUNT, pa.list_(pa.int8(), 2)),
        "spans": pa.array([[1]] * COUNT, pa.list_view(pa.int8())),
        "map": pa.array([[("k", 1)]] * COUNT, pa.map_(pa.string(), pa.int8())),
    }
    return pa.table(columns | {"text": pa.array([None, *TEXTS], kind)})


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())], ids=str
)
def test_forms_packings_and_types(autoresearch, kind):
    for form, packing in (("stream", None), ("stream", "zstd"), ("file", "lz4"), ("file", None)):
        assert read_back(autoresearch, "a", as_arrow(among_other_types(kind), form, 25, compression=packing)) == sorted(
            TEXTS
        )


def test_dictionaries_that_grow_or_change(autoresearch):
    grown = pa.DictionaryArray.from_arrays(range(20, 40), TEXTS[:40])
    chunks = [
        pa.array(TEXTS[:20]).dictionary_encode().cast(grown.type),
        grown,
        pa.array(TEXTS[40:]).dictionary_encode().cast(grown.type),
    ]
    stream = as_arrow(pa.table({"text": pa.chunked_array(chunks)}), emit_dictionary_deltas=True)
    assert read_back(autoresearch, "a.arrow.gz", gzip.compress(stream)) == sorted(TEXTS)


def test_damage_is_named(autoresearch):
    table = pa.table({"text": TEXTS})
    stream, packed = as_arrow(table, rows=25), bytearray(as_arrow(table, compression="zstd"))
    packed[packed.rindex(b"\x28\xb5\x2f\xfd")] ^= 1
    for contents, words in (
        (stream[:-100], "truncated or corrupt"),
        (as_arrow(table, "file")[:-3], "it has no footer"),
        (stream + stream, "cannot be joined"),
        (bytes(packed), "batch 0, row 0: its data is corrupt"),
        (stream.replace(b"doc0-30 ", b"doc0-30\xff"), "batch 1, row 5: 0xff is not valid UTF-8"),
    ):
        assert words in refusal(autoresearch, "a.arrow", contents)


def test_a_saved_dataset_gives_its_training_split(autoresearch):
    save(autoresearch, "in/dataset_dict.json", json.dumps({"splits": ["train", "test", "validation"]}))
    for i, split in enumerate(["train", "test", "validation"]):
        save(autoresearch, f"in/{split}/data-00000-of-00001.arrow", as_arrow(pa.table({"text": documents(60, i)})))
        save(autoresearch, f"in/{split}/state.json", json.dumps({"_split": split}))
    save(autoresearch, "in/train/cache-0a1b.arrow", as_arrow(pa.table({"indices": [1, 2]})))
    said = autoresearch("prepare", "a", "--from", "in", "--vocab", 270).stderr
    assert "own test or validation split" in said and "in/validation/data-00000" in said
    plain = autoresearch.json("prepare", "b", "--from", save(autoresearch, "a.jsonl", as_jsonl(TEXTS)), "--vocab", 270)
    assert autoresearch.json("prepare", "a")["hash"] == plain["hash"]
    assert prepared(autoresearch, "c", "--from", "in/test", "--vocab", 270).all_texts() == sorted(documents(60, 1))
    assert "but read for training" in autoresearch("prepare", "d", "--from", "in", "--exclude", "train").stderr
