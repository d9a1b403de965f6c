"""scripts/check-layers, on a small tree of its own."""

import subprocess

import pytest

from tests.conftest import ROOT


def check(tree, files):
    files = {"scripts/layers.txt": "low\nlow/inner\nhigh\n", "high/a.c": '#include "low/a.h"\n'} | files
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    subprocess.run(["git", "init", "-q", tree], check=True)
    return subprocess.run([ROOT / "scripts/check-layers", tree], capture_output=True, text=True, check=False)


def test_includes_that_point_down_pass(tmp_path):
    assert check(tmp_path, {"low/inner/a.c": '#include <sys/stat.h>\n#include "low/a.h"\n'}).returncode == 0


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"low/a.h": '\n#include "high/a.h"\n'}, "low/a.h:2: high/a.h is not in low or below it"),
        ({"low/a.cu": "#include <low/inner/a.h>\n"}, "low/inner/a.h is not in low"),
        ({"low/a.c": '#include "../high/a.h"\n'}, "../high/a.h is not in low"),
        ({"new/a.c": "\n"}, "new is not in scripts/layers.txt"),
        ({f"low/{n}.c": "\n" for n in range(21)}, "low holds more than 20"),
    ],
)
def test_a_fault_is_named(tmp_path, files, words):
    done = check(tmp_path, files)
    assert done.returncode and words in done.stdout
