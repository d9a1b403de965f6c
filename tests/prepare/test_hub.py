"""Named datasets, from a loopback hub."""

import collections
import gzip
import itertools
import json
import random
import resource
import time

import numpy as np
import pytest

from tests.prepare.corpora import as_jsonl, as_parquet, documents, prepared, save
from tests.prepare.hub import Hub
from tests.prepare.reference import Prepared, packed_rows, peer_encoding, train_peer

pyarrow = pytest.importorskip("pyarrow")

CLIMBMIX = "karpathy/climbmix-400b-shuffle"
TOKEN = "hf_made_up_token"
SHARD = 86016
TEXTS = {n: documents(400, seed=n, longest=60) + [""] for n in (0, 1, 2, 3, 6541, 6542)}
FILES = {
    f"shard_{n:05}.parquet": as_parquet({"text": texts}, compression="zstd", use_dictionary=False, row_group_size=150)
    for n, texts in TEXTS.items()
}
TWO = ("climbmix", "--shards", 2, "--vocab", 400)


@pytest.fixture
def hub(autoresearch):
    server = Hub()
    server.publish(CLIMBMIX, FILES | {"README.md": b"about"})
    autoresearch.env |= {"HF_ENDPOINT": server.url + "/", "HF_TOKEN": TOKEN}
    yield server
    server.close()
    for request in server.requests:
        assert request.authorization == (None if request.on_cdn else f"Bearer {TOKEN}")


def assert_climbmix(dataset, shards=2):
    assert dataset.texts("train") == [text for n in range(shards) for text in TEXTS[n]]
    assert dataset.texts("val") == TEXTS[6542]


def names(*numbers):
    return {f"shard_{n:05}.parquet" for n in numbers}


def test_climbmix_is_the_originals(autoresearch, hub):
    pytest.importorskip("rustbpe")
    pytest.importorskip("tiktoken")
    hub.pages_on_cdn = True
    dataset = prepared(autoresearch, *TWO, "--export", "out", "--rows", 400, "--seq", 256)
    assert hub.fetched() == names(0, 1, 6541, 6542) and dataset.texts("heldout") == TEXTS[6541]
    assert dataset.spellings == train_peer(TEXTS[0] + TEXTS[1], 400)
    encoding = peer_encoding(dataset.spellings)
    tokens = [[dataset.bos, *encoding.encode_ordinary(text)] for text in TEXTS[6542]]
    rows = packed_rows([tokens[at : at + 150] for at in range(0, len(tokens), 150)], 257)
    assert np.load(autoresearch.cwd / "out/val.npy").tolist() == list(itertools.islice(rows, 400))
    lengths = [len(encoding.decode([token]).encode()) for token in range(dataset.bos)]
    assert np.load(autoresearch.cwd / "out/token_bytes.npy").tolist() == lengths + [0] * 4


def test_no_arguments_mean_climbmix(autoresearch, hub):
    assert_climbmix(prepared(autoresearch), shards=4)


def test_more_shards_keep_the_tokenizer_the_validation_rows_and_the_commit(autoresearch, hub):
    before = prepared(autoresearch, *TWO)
    hub.publish(CLIMBMIX, {name: FILES["shard_00003.parquet"] for name in FILES})
    hub.requests.clear()
    assert prepared(autoresearch, "climbmix").manifest == before.manifest and not hub.requests
    forecast = autoresearch.json("prepare", "climbmix", "--shards", 3, "--dry-run")
    assert forecast["fetch_bytes"] == len(FILES["shard_00002.parquet"]) and not hub.fetched()
    after = prepared(autoresearch, "climbmix", "--shards", 3)
    assert (
        hub.fetched() == names(2)
        and after.spellings == before.spellings
        and after.shards("val") == before.shards("val")
    )
    assert_climbmix(after, shards=3)
    assert "keeps its 3 training shards" in autoresearch("prepare", *TWO).stderr
    after.shards("train")[1].write_bytes(b"damaged")
    assert prepared(autoresearch, "climbmix").manifest == after.manifest
    assert prepared(autoresearch, *TWO, "--rebuild").texts("val") == TEXTS[3]


def test_a_dry_run_writes_nothing(autoresearch, hub):
    forecast = autoresearch.json("prepare", *TWO, "--dry-run")
    assert {file["path"] for file in forecast["files"]} == names(0, 1, 6541, 6542)
    assert (
        forecast["disk_bytes"] > forecast["fetch_bytes"] == sum(len(FILES[file["path"]]) for file in forecast["files"])
    )
    assert not hub.fetched() and not (autoresearch.home / "cache").exists()


@pytest.mark.parametrize(
    "faults",
    [
        ["drop"] * 20,
        ["drop", "ignore range"],
        [429, 503, 429],
        ["wrong byte"],
        ["drop", 416],
        ["drop", 429, "drop", "ignore range"],
    ],
    ids=str,
)
def test_passing_faults_end_in_correct_data(autoresearch, hub, faults):
    scripts = collections.defaultdict(lambda: iter(faults))
    hub.fault = lambda name, wanted: next(scripts[name], None)
    hub.listing_statuses = [429, 429]
    assert_climbmix(prepared(autoresearch, *TWO))
    assert "drop" not in faults or any(request.range == "bytes=3000-" for request in hub.requests)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("wrong byte", "never with the listed SHA-256"),
        ("too long", "more than the listed"),
        (429, "HTTP 429"),
        (403, "HF_TOKEN"),
    ],
)
def test_lasting_faults_end_in_a_clear_error(autoresearch, hub, fault, words):
    hub.fault = lambda name, wanted: fault if name == "shard_00001.parquet" else None
    message = autoresearch("prepare", *TWO, status=1).stderr
    assert "cannot download shard_00001.parquet" in message and words in message and TOKEN not in message
    assert not list(autoresearch.home.rglob("manifest.json"))
    hub.fault = lambda name, wanted: None
    hub.requests.clear()
    assert_climbmix(prepared(autoresearch, *TWO))
    assert hub.fetched() == names(1)


def test_carries_on_after_a_kill(autoresearch, hub):
    hub.fault = lambda name, wanted: "stall" if name == "shard_00001.parquet" else None
    run = autoresearch.start("prepare", *TWO)
    assert hub.stalled.wait(60)
    while not any(part.stat().st_size == 3000 for part in autoresearch.home.rglob("*00001.parquet.part")):
        assert run.poll() is None
        time.sleep(0.01)
    run.kill()
    run.wait()
    assert not list(autoresearch.home.rglob("manifest.json"))
    hub.fault = lambda name, wanted: None
    assert_climbmix(prepared(autoresearch, *TWO))
    assert [r.range for r in hub.requests if r.on_cdn and "00001" in r.url] == [None, "bytes=3000-"]


def test_a_corrupt_file_on_the_hub_is_named(autoresearch, hub):
    hub.publish(CLIMBMIX, FILES | {"shard_00001.parquet": FILES["shard_00001.parquet"][:-9]})
    assert "shard_00001.parquet: it does not end in PAR1" in autoresearch("prepare", *TWO, status=1).stderr


def test_finished_shards_outlast_a_failure(autoresearch, hub):
    """The validation file is small enough to be written under the limit, and the first training shard is not."""
    small = as_parquet({"text": TEXTS[6542][:20]})
    keep_as_the_original_does(
        autoresearch, {name: FILES[name] for name in names(0, 1)} | {"shard_06542.parquet": small}
    )
    hub.listing_statuses = [403, 403]
    done = autoresearch(
        "prepare", *TWO, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
    )
    assert "cannot write" in done.stderr and not list(autoresearch.home.rglob("manifest.json"))
    (finished,) = autoresearch.home.rglob("val-*.bin")
    file_number = finished.stat().st_ino
    assert prepared(autoresearch, *TWO).texts("train") == TEXTS[0] + TEXTS[1] and finished.stat().st_ino == file_number


def keep_as_the_original_does(autoresearch, files):
    paths = [save(autoresearch, f"../.cache/autoresearch/data/{name}", data) for name, data in files.items()]
    return lambda: {path.name: path.read_bytes() for path in paths[0].parent.iterdir()} == files


def test_the_originals_downloads_are_used_if_sound(autoresearch, hub):
    files = {name: FILES[name] for name in names(0, 6542)} | {"shard_00001.parquet": FILES["shard_00001.parquet"][::-1]}
    unchanged = keep_as_the_original_does(autoresearch, files)
    assert_climbmix(prepared(autoresearch, *TWO))
    assert hub.fetched() == names(1, 6541) and unchanged()


def test_the_originals_downloads_serve_without_a_hub(autoresearch, hub):
    unchanged = keep_as_the_original_does(autoresearch, {name: FILES[name] for name in names(0, 1, 6542)})
    offline = prepared(autoresearch, *TWO, env={"HF_ENDPOINT": "http://127.0.0.1:9"})
    assert_climbmix(offline)
    assert not offline.shards("heldout") and unchanged()
    assert prepared(autoresearch, "climbmix").texts("heldout") == TEXTS[6541] and hub.fetched() == names(6541)


def test_an_unknown_repository(autoresearch, hub):
    message = autoresearch("prepare", "hf:nobody/nothing", status=1).stderr
    assert "cannot list nobody/nothing" in message and "check the name" in message


def in_order(dataset):
    return dataset.texts("val") + dataset.texts("heldout") + dataset.texts("train")


CONVERTED = "refs/convert/parquet"


@pytest.mark.parametrize(
    ("name", "repo", "revision", "folder", "column"),
    [
        ("fineweb-edu", "HuggingFaceFW/fineweb-edu", "main", "sample/10BT", "text"),
        ("fineweb", "HuggingFaceFW/fineweb", "main", "sample/10BT", "text"),
        ("cosmopedia-v2", "HuggingFaceTB/smollm-corpus", "main", "cosmopedia-v2", "text"),
        ("slimpajama", "DKYoon/SlimPajama-6B", CONVERTED, "default/train", "text"),
        ("slimpajama-627b", "gmongaras/SlimPajama-627B_Reupload", CONVERTED, "default/train", "text"),
        ("github-code-python", "codeparrot/github-code-clean", CONVERTED, "Python-all/partial-train", "code"),
        ("pubmed-abstract", "uiyunkim-hub/pubmed-abstract", CONVERTED, "default/train", "abstract"),
    ],
)
def test_the_catalogue(autoresearch, hub, name, repo, revision, folder, column):
    parts = {f"{folder}/000{n}.parquet": as_parquet({"url": TEXTS[3], column: TEXTS[n]}) for n in (1, 0)}
    hub.publish(repo, parts | {"other/0000.parquet": b"not wanted"}, revision)
    assert in_order(prepared(autoresearch, name, "--vocab", 270)) == TEXTS[0][:-1] + TEXTS[1][:-1]


@pytest.mark.parametrize(
    ("kind", "encoding"),
    [
        ("int64", None),
        ("int64", "DELTA_BINARY_PACKED"),
        ("int32", "DELTA_BINARY_PACKED"),
        ("int32", "PLAIN"),
        ("float32", "BYTE_STREAM_SPLIT"),
        ("float64", "PLAIN"),
    ],
)
def test_the_score_filter_on_finewebs_layout(autoresearch, hub, kind, encoding):
    chance = random.Random(2)
    texts, extreme = documents(1500), 2**31 - 1 if kind == "int32" else 2**20
    scores = chance.choices([None, -extreme, 0, 2, 3, 4, extreme], k=len(texts))
    columns = {"text": texts, "id": texts, "score": [2.5] * len(texts), "int_score": pyarrow.array(scores, kind)}
    options = {"use_dictionary": ["text"], "column_encoding": {"int_score": encoding}} if encoding else {}
    contents = as_parquet(columns, row_group_size=1000, dictionary_pagesize_limit=9000, write_batch_size=50, **options)
    hub.publish("HuggingFaceFW/fineweb-edu", {"sample/10BT/000_00000.parquet": contents})
    wanted = [text for text, score in zip(texts, scores, strict=True) if (score or 0) >= 4]
    assert in_order(prepared(autoresearch, "fineweb-edu-high", "--vocab", 270)) == wanted


@pytest.mark.parametrize("fault", [None, "ignore range"])
def test_only_the_files_that_the_shards_need_are_fetched(autoresearch, hub, fault):
    rows = 40_000
    files = {
        f"data/train-{n}.parquet": as_parquet({"text": [f"{n * rows + i}" for i in range(rows)]}) for n in range(8)
    }
    hub.publish("some/numbers", files)
    hub.fault = lambda name, wanted: fault
    words = ("hf:some/numbers", "--vocab", 270, "--shards")
    forecast = autoresearch.json("prepare", *words, 1, "--dry-run")
    assert (len(forecast["files"]), forecast["at_least"]) == ((1, True) if fault else (3, False))
    before = prepared(autoresearch, *words, 1)
    assert hub.fetched() == set(list(files)[:3])
    after = prepared(autoresearch, *words, 2)
    assert hub.fetched() == set(list(files)[:5]) and after.manifest["shards"][:3] == before.manifest["shards"]
    scored = after.manifest["shards"][0]["documents"]
    assert scored == 3 * rows // 8 and after.all_texts() == sorted(map(str, range(2 * SHARD)))


def test_any_repository(autoresearch, hub):
    files = {
        f"{name}.jsonl.gz": gzip.compress(as_jsonl(TEXTS[n], "body").encode())
        for n, name in enumerate(["test", "my train"])
    }
    hub.publish("some/lines", files | {"README.md": b"about", "dataset_infos.json": b"{}"})
    assert prepared(autoresearch, "hf:some/lines", "--vocab", 270).all_texts() == sorted(TEXTS[1][:-1])
    assert "--replace" in autoresearch("prepare", "hf:some/lines", "--include", "test*", status=1).stderr
    chosen = prepared(autoresearch, "hf:some/lines", "--include", "test*", "--replace")
    assert chosen.all_texts() == sorted(TEXTS[0][:-1])
    chosen.shards("val")[0].unlink()
    assert prepared(autoresearch, "hf:some/lines").all_texts() == sorted(TEXTS[0][:-1])
    assert "hf:some/lines" in autoresearch("prepare", "--list").stdout


def test_a_repository_of_scripts_is_read_through_its_conversion(autoresearch, hub):
    hub.publish("some/script", {"load.py": b"print()"})
    assert "has no Parquet, JSON Lines, CSV or text files" in autoresearch("prepare", "hf:some/script", status=1).stderr
    hub.publish("some/script", {"default/train/0000.parquet": FILES["shard_00000.parquet"]}, CONVERTED)
    assert prepared(autoresearch, "hf:some/script", "--vocab", 270).all_texts() == sorted(TEXTS[0][:-1])


def test_train_prepares_a_missing_dataset_and_warns_of_repeats(autoresearch, hub):
    words = ("--steps", 24, "--seq", 256, "--eval-tokens", 512, "--set", "DEPTH=1", "--no-record")
    hub.publish(CLIMBMIX, {name: FILES[name] for name in names(0, 6542)})
    done = autoresearch("train", "--dataset", "climbmix", *words)
    assert_climbmix(Prepared(autoresearch.home / "cache/datasets/climbmix"), shards=1)
    assert done.stdout.count("will repeat its data") == 1
    assert "will repeat" not in autoresearch("train", "--dataset", "climbmix", *words, "--steps", 1).stdout


def test_a_stored_dataset_keeps_its_filter(autoresearch, hub):
    scores = {"text": TEXTS[0][:-1], "int_score": [3, 4] * 200}
    hub.publish("HuggingFaceFW/fineweb-edu", {"sample/10BT/0.parquet": as_parquet(scores)})
    all_rows = prepared(autoresearch, "fineweb-edu", "--vocab", 270)
    folder = all_rows.folder.rename(all_rows.folder.with_name("fineweb-edu-high"))
    stored = {key: value for key, value in all_rows.manifest.items() if key != "least_score"}
    (folder / "manifest.json").write_text(json.dumps(stored))
    Prepared(folder).shards("train")[0].unlink()
    assert in_order(prepared(autoresearch, "fineweb-edu-high", "--shards", 2)) == TEXTS[0][:-1]
    assert in_order(prepared(autoresearch, "fineweb-edu-high", "--rebuild")) == TEXTS[0][1:-1:2]


def test_a_stored_dataset_that_kept_its_markers_goes_on_at_the_right_document(autoresearch, hub):
    texts = [f"{text}<|endoftext|>{i}" for i, text in enumerate(TEXTS[0][:-1])]
    table = as_parquet({"text": texts, "int_score": [3] * len(texts)})
    hub.publish("HuggingFaceFW/fineweb-edu", {"sample/10BT/metadata.parquet": table})
    uncut = prepared(autoresearch, "fineweb-edu", "--vocab", 270)
    folder = uncut.folder.rename(uncut.folder.with_name("hf+HuggingFaceFW+fineweb-edu"))
    Prepared(folder).shards("train")[0].unlink()
    assert in_order(prepared(autoresearch, "hf:HuggingFaceFW/fineweb-edu", "--shards", 2)) == texts


MANY = {f"shard_{n:05}.parquet": as_parquet({"text": documents(40, seed=n)}) for n in (*range(40), 6541, 6542)}
BRIEF = ("--dataset", "climbmix", "--steps", 1, "--seq", 32, "--eval-tokens", 64, "--set", "DEPTH=1", "--no-record")


def test_the_tokenizer_reads_ten_shards_however_many_there_are(autoresearch, hub):
    hub.publish(CLIMBMIX, MANY)
    by_default = prepared(autoresearch)
    ten = prepared(autoresearch, "climbmix", "--shards", 10, "--rebuild")
    assert len(by_default.shards("train")) == 20 and by_default.manifest["shards"][:12] == ten.manifest["shards"]


def test_a_damaged_tokenizer_is_mended_after_shards_were_added(autoresearch, hub):
    prepared(autoresearch, *TWO)
    three = prepared(autoresearch, "climbmix", "--shards", 3)
    next(three.folder.glob("tokenizer-*")).unlink()
    assert prepared(autoresearch, "climbmix").manifest == three.manifest


def test_a_training_takes_the_shards_that_it_needs(autoresearch, hub):
    hub.publish(CLIMBMIX, MANY)
    before = autoresearch.json("prepare", *TWO)
    manifest = Prepared(before["path"]).manifest
    offline = autoresearch("train", *BRIEF, env={"HF_ENDPOINT": "http://127.0.0.1:9"})
    assert "climbmix stays at 2 shards" in offline.stderr and Prepared(before["path"]).manifest == manifest
    autoresearch("train", *BRIEF, "--dataset-version", before["hash"])
    assert Prepared(before["path"]).manifest == manifest

    autoresearch("train", *BRIEF)
    after = Prepared(before["path"])
    assert 2 < len(after.shards("train")) < 40 and after.manifest["shards"][:4] == manifest["shards"]
    assert sum(map(len, after.documents("train"))) * 2 / 3 >= 4 * 1024  # a step on the CPU, which may grow fourfold
    hub.requests.clear()
    autoresearch("train", *BRIEF)
    autoresearch("train", *BRIEF, "--dataset-version", before["hash"])
    assert not hub.requests


def test_the_originals_ten_shards_do_for_the_default_without_a_hub(autoresearch):
    keep_as_the_original_does(autoresearch, {name: MANY[name] for name in names(*range(10), 6542)})
    assert len(prepared(autoresearch).shards("train")) == 10


def test_only_a_new_tag_takes_more_shards(autoresearch, hub):
    hub.publish(CLIMBMIX, MANY)
    autoresearch("prepare", *TWO)
    autoresearch("init", ".")
    night = ("run", *BRIEF[:-1], "--llm", "none", "--max", 1, "--final-seeds", 0)
    autoresearch(*night, env={"HF_ENDPOINT": "http://127.0.0.1:9"})
    hub.requests.clear()
    autoresearch(*night)
    assert not hub.requests
    autoresearch(*night, "--tag", "new")
    assert names(2) <= hub.fetched()
    assert "resuming the tag" in autoresearch(*night).stdout
