"""The build's name follows the trainer's source, so that `run` notices an update within one version."""

import subprocess
from pathlib import Path

MODULE = Path(__file__).resolve().parents[2] / "cmake/SourceHash.cmake"


def test_it_follows_the_trainer_but_not_the_experiment_or_the_folder(tmp_path):
    def built(folder, **texts):
        root = tmp_path / folder
        (root / "train").mkdir(parents=True, exist_ok=True)
        if not (root / "CMakeLists.txt").exists():
            (root / "CMakeLists.txt").write_text(
                "cmake_minimum_required(VERSION 3.22)\nproject(p C)\n"
                f'include("{MODULE}")\nadd_library(core STATIC)\nadd_source_hash(core name train)\n'
            )
            subprocess.run(["cmake", "-G", "Ninja", "-B", "build"], cwd=root, check=True)
        for name, text in texts.items():
            (root / "train" / name.replace("_", ".")).write_text(text)
        subprocess.run(["cmake", "--build", "build"], cwd=root, check=True)
        return (root / "build/embedded/name.c").read_text()

    first = built("one", step_c="a", model_c="a")
    assert built("another place", step_c="a", model_c="b") == first
    edited = built("one", step_c="b")
    assert len({first, edited, built("one", kernel_cu="a")}) == 3
