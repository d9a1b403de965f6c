"""A lab with a tiny dataset."""

import shutil

import pytest

from tests.conftest import ROOT, Program
from tests.train.conftest import write_corpus


@pytest.fixture(scope="session")
def prepared_lab(tmp_path_factory):
    program = Program(tmp_path_factory.mktemp("prepared"))
    program("prepare", "tiny", "--from", write_corpus(program.home / "in.jsonl", 0), "--vocab", 300)
    program.env["AUTORESEARCH_DATASET"] = "tiny"
    return program


@pytest.fixture
def lab(autoresearch, prepared_lab):
    autoresearch.env |= {name: prepared_lab.env[name] for name in ("AUTORESEARCH_CACHE", "AUTORESEARCH_DATASET")}
    (autoresearch.cwd / "train").mkdir()
    for name in ("config.h", "model.c"):
        shutil.copy(ROOT / "train" / name, autoresearch.cwd / "train")
    return autoresearch
