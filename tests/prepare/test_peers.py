"""Token for token with rustbpe and tiktoken. tests/bench/against_tokenizers.py does the same on a large corpus."""

import random

import pytest

from tests.prepare.corpora import as_jsonl, documents, prepared, save
from tests.prepare.reference import peer_encoding, train_peer

pytest.importorskip("rustbpe")
pytest.importorskip("tiktoken")

ASCII = [*"aastdmlvreSTLE''''0123  \t\r\n\n\v\x1c.,(_`{@[", "'ll", "'ve", "   ", "\n  ", "aaaa"]
FOREIGN = [*"ſéж你好٣²\u0301\u0085\u00a0\u180e\u2028\u3000😀\U00010d50\U00016d70"]


def assert_agrees(autoresearch, texts, vocab, *words):
    dataset = prepared(
        autoresearch, "a", "--from", save(autoresearch, "a.jsonl", as_jsonl(texts)), "--vocab", vocab, *words
    )
    assert dataset.all_texts() == sorted(texts)
    assert dataset.spellings == train_peer(dataset.texts("train"), vocab)
    encoding = peer_encoding(dataset.spellings)
    for split in ("train", "val", "heldout"):
        assert dataset.documents(split) == [[dataset.bos, *encoding.encode_ordinary(t)] for t in dataset.texts(split)]
    return dataset


@pytest.mark.parametrize(
    "alphabet", [ASCII, 8 * ASCII + FOREIGN, ASCII + 3 * FOREIGN], ids=["ascii", "mixed", "foreign"]
)
def test_random_strings_until_pairs_run_out(autoresearch, alphabet):
    """Then every piece of the training text is one token, so any difference in splitting shows."""
    chance = random.Random(len(alphabet))
    texts = [f"{i}x" + "".join(chance.choices(alphabet, k=chance.randrange(150))) for i in range(1200)]
    assert len(assert_agrees(autoresearch, texts, 65536, "--threads", 3).spellings) < 65532


def test_long_documents_and_long_pieces(autoresearch):
    """Training reads 10,000 code points of a document, and encoding all of it."""
    chance = random.Random(5)
    texts = documents(300) + [
        f"{i}" + f"{letter} " * 4990 + f"tail{letter}word " * 50 for i, letter in enumerate("ябвгдежз")
    ]
    texts += ["".join(chance.choices("ab你", k=length)) for length in (80, 150, 160, 255, 256, 3000)]
    for letter, length in zip("cdefg", (253, 254, 255, 256, 1001), strict=True):
        texts += [f"{length}{i}x" + repeated * length for i, repeated in enumerate(letter + " =")]
    assert_agrees(autoresearch, texts, 700)


@pytest.mark.long
def test_every_code_point(autoresearch):
    codes = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
    # Frequent pairs tell a letter, a number, a space and punctuation apart, by whether they stay in one piece.
    # The search for copies reads a code point's low bits alone, so without their numbers the planes would be copies.
    lines = [f"a{c}1{c}{c}!{c} {c}\n{ord(c)}\n" for c in codes]
    texts = ["".join(lines[at : at + 500]) for at in range(0, len(lines), 500)]
    assert_agrees(autoresearch, texts, 8192)
