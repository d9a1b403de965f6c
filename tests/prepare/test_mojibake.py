"""Text that was garbled before it was saved is refused where that is pervasive, and nowhere else."""

import pytest

from tests.prepare.corpora import as_csv, as_jsonl, documents, prepared, read_back, refusal, save

FRENCH = [
    "Il",
    "a",
    "été",
    "«\u00a0café\u00a0»",
    "déjà\u00a0!",
    "«\u00a0passé…\u00a0»",
    "où",
    "À",
    "l\u2019œuvre",
    "le",
]
PORTUGUESE = ["NÃO", "SÃO", "“AMANHÃ”", "coração", "é", "Âmbito", "você", "de", "um"]
ENGLISH = ["the", "miller", "went", "home", "and", "slept", "until", "morning"]
SOUND = documents(60, words=FRENCH)
GARBLINGS = {
    "latin-1": (lambda text: text.encode().decode("latin-1"), "read as Windows-1252 or Latin-1"),
    "windows-1252": (lambda text: text.encode().decode("cp1252", "replace"), "read as Windows-1252 or Latin-1"),
    "replaced": (lambda text: text.encode("cp1252", "replace").decode("utf-8", "replace"), "U+FFFD"),
}


@pytest.mark.parametrize("garbling", GARBLINGS)
def test_pervasive_mojibake_is_refused(autoresearch, garbling):
    garble, cause = GARBLINGS[garbling]
    texts = [garble(text) for text in SOUND]
    for name, contents in (("a.jsonl", as_jsonl(texts)), ("a.csv", as_csv(texts)), ("a.txt", "\n\n".join(texts))):
        message = refusal(autoresearch, name, contents)
        assert f"{name}: " in message and cause in message
    assert cause in refusal(autoresearch, "a.jsonl", as_jsonl(texts), "--column", "text")
    assert read_back(autoresearch, "a.jsonl", as_jsonl(texts), "--encoding", "utf-8") == sorted(texts)


def test_a_wrong_encoding_that_decodes_is_refused(autoresearch):
    assert "mojibake" in refusal(autoresearch, "a.csv", as_csv(SOUND), "--encoding", "LATIN1")


def test_english_shows_it_only_in_its_quotes(autoresearch):
    texts = [text + " didnâ€™t" * (i % 10 == 0) for i, text in enumerate(documents(300, words=ENGLISH))]
    assert "30 of 300" in refusal(autoresearch, "a.jsonl", as_jsonl(texts))


@pytest.mark.parametrize("words", [FRENCH, PORTUGUESE, ENGLISH])
def test_real_text_with_a_few_garbled_documents_passes(autoresearch, words):
    texts = [*documents(60, words=words), "un cafÃ© noir", "dÃ©jÃ\u00a0 vu", "caf\ufffd au lait"]
    assert read_back(autoresearch, "a.jsonl", as_jsonl(texts)) == sorted(texts)


def test_small_files_are_judged_together(autoresearch):
    garble = GARBLINGS["latin-1"][0]
    for i, text in enumerate(SOUND):
        save(autoresearch, f"few/{i}.txt", garble(text) if i < 4 else text)
        save(autoresearch, f"all/{i}.txt", garble(text))
    assert "mojibake" in autoresearch("prepare", "all", "--from", "all", status=1).stderr
    assert len(prepared(autoresearch, "few", "--from", "few", "--vocab", 270).all_texts()) == len(SOUND)
