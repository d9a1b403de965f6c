"""Parquet as pyarrow writes it."""

import gzip
import random

import pytest

from tests.prepare.corpora import as_parquet, documents, prepared, read_back, refusal, save

pyarrow = pytest.importorskip("pyarrow")
TEXTS = documents(700)


@pytest.mark.parametrize("seed", range(40))
def test_random_layouts_round_trip(autoresearch, seed):
    chance = random.Random(seed)
    values = [None if chance.random() < seed % 3 / 4 else text for text in TEXTS[: chance.randrange(20, 700)]]
    encoding = [None, "PLAIN", "DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"][seed % 4]
    columns = {"tags": [[{"a": "x", "b": 1}]] * len(values), "text": values, "url": ["u"] * len(values)}
    contents = as_parquet(
        columns,
        compression=["none", "snappy", "gzip", "zstd", "lz4"][seed % 5],
        data_page_version=chance.choice(["1.0", "2.0"]),
        use_dictionary=not encoding,
        column_encoding=encoding and {"text": encoding},
        dictionary_pagesize_limit=chance.choice([500, 1 << 20]),
        data_page_size=chance.choice([300, 1 << 20]),
        write_batch_size=chance.choice([7, 1024]),
        row_group_size=chance.choice([13, 200, 1024]),
        write_page_checksum=chance.random() < 0.5,
    )
    assert read_back(autoresearch, "a.parquet", contents) == sorted(filter(None, values))


def test_a_large_file_is_shared_among_threads(autoresearch):
    """In pyarrow's default layout, where each chunk leaves its dictionary for plain pages after 1 MB."""
    chance = random.Random(1)
    texts = [f"{i} {chance.randbytes(9).hex()}" + " and so on" * 60 for i in range(7500)]
    contents = as_parquet({"text": texts}, row_group_size=3000, compression="none")
    chunk = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(contents)).metadata.row_group(0).column(0)
    assert len(contents) > 4 << 20 and chunk.data_page_offset < 0.8 * chunk.total_compressed_size
    assert read_back(autoresearch, "a.parquet", contents, "--threads", 3, "--vocab", 400) == sorted(texts)


def test_other_names_and_wrappings(autoresearch):
    contents = as_parquet({"n": range(700), "Body": pyarrow.array(TEXTS, pyarrow.large_string())})
    for name, saved in (
        ("part-0000", contents),
        ("a.parquet.gzip", contents),
        ("a.parquet.gz", gzip.compress(contents)),
    ):
        assert read_back(autoresearch, name, saved) == sorted(TEXTS)


def test_a_part_without_rows(autoresearch):
    save(autoresearch, "parts/0.parquet", as_parquet({"text": pyarrow.array([], pyarrow.string())}))
    save(autoresearch, "parts/1.parquet", as_parquet({"text": TEXTS}))
    assert prepared(autoresearch, "a", "--from", "parts", "--vocab", 270).all_texts() == sorted(TEXTS)


def test_faults_are_placed(autoresearch):
    good = as_parquet({"text": TEXTS}, row_group_size=100, write_page_checksum=True, use_dictionary=False)
    start = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(good)).metadata.row_group(2).column(0).data_page_offset
    flipped = bytearray(good)
    flipped[start + 2000] ^= 1
    faults = [
        (good[:-100], "it does not end in PAR1, so it is truncated"),
        (b"", "it has only 0 bytes"),
        (good[:-8] + b"\xff\xff\xff\x7fPAR1", "its footer claims 2147483647 bytes; the limit is 64 MiB"),
        (bytes(flipped), f"row group 2, row 0: column 'text', page at byte {start}: it is corrupt: its checksum"),
        (good[: start + 3] + b"\xfe\xff\xff\xff\x0f\x15\x02\x00" + good[start + 11 :], "past the limit of 512 MiB"),
        (as_parquet({"text": TEXTS}, compression="brotli"), "Brotli, is not supported; write the file with zstd"),
        (as_parquet({"q": TEXTS, "a": TEXTS, "n": range(700)}), "several columns hold text: 'q', 'a';"),
        (as_parquet({"text": [[text] for text in TEXTS]}), "'text' is a list of strings"),
    ]
    for contents, words in faults:
        message = refusal(autoresearch, "a.parquet", contents)
        assert "a.parquet: " in message and words in message
