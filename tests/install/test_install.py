"""An installed program needs nothing of the checkout that it came from."""

import lzma
import os
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from tests.prepare.corpora import as_csv, as_jsonl, as_parquet, as_zip, documents, lines, prepared, save
from tests.support.files import write_script
from tests.support.small_job import SMALL_RUN, write_corpus
from tests.train.test_tensorboard import read_with_tensorboard

ROOT = Path(__file__).resolve().parents[2]


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def do_the_main_job(autoresearch):
    assert not list(autoresearch.cwd.iterdir())
    autoresearch("init")
    autoresearch(*write_corpus(autoresearch.home / "corpus"))
    autoresearch("run", *SMALL_RUN, "--tag", "first", "--max", 2)
    rows = [line.split("\t") for line in (autoresearch.cwd / "results/small/results.tsv").read_text().splitlines()]
    assert [row[0] for row in rows] == ["exp", "exp0", "exp1"]
    assert rows[1][7] == "baseline" and 0 < float(rows[1][2]) < 8
    assert "#define DEPTH 2" in run("git", "show", "refs/autoresearch/first/exp0:train/config.h", cwd=autoresearch.cwd)


@pytest.mark.long
def test_a_clone_finds_a_gain_and_is_deleted_once_installed(autoresearch, tmp_path):
    clone, prefix = tmp_path / "a clone", tmp_path / "prefix"
    run("git", "clone", ROOT.as_uri(), clone)
    run(clone / "scripts/setup", "--prefix", prefix)
    said = run(clone / "scripts/run", env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)})
    assert re.search(r"^held-out gain: .*\): confirmed$", said, re.MULTILINE), said
    assert not run("git", "status", "--porcelain", cwd=clone)
    shutil.rmtree(clone)
    autoresearch.path = str(prefix / "bin/autoresearch")
    do_the_main_job(autoresearch)


def make_packages(autoresearch, tmp_path):
    """Gives the .deb, the tarball, and the folder usr of the unpacked .deb."""
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("needs dpkg-dev")
    build = Path(autoresearch.path).parent
    if "AUTORESEARCH_SANITIZE:BOOL=ON" in (build / "CMakeCache.txt").read_text():
        pytest.skip("a build with sanitizers is not packaged")
    run("cpack", "--config", build / "CPackConfig.cmake", "-B", tmp_path / "packages")
    (deb,), (tarball,) = (tmp_path.glob(f"packages/*.{kind}") for kind in ("deb", "tar.gz"))
    run("dpkg-deb", "--extract", deb, tmp_path / "system")
    return deb, tarball, tmp_path / "system/usr"


def use_with_the_checkout_hidden(autoresearch, prefix, tmp_path):
    hide = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(ROOT)]
    if subprocess.run([*hide, "true"], capture_output=True, check=False).returncode:
        pytest.skip("hiding the checkout needs a mount namespace")
    wrapper = tmp_path / "autoresearch"
    write_script(wrapper, f'exec {shlex.join([*hide, str(prefix / "bin/autoresearch")])} "$@"')
    autoresearch.path = str(wrapper)


def test_the_packages_work_with_the_checkout_out_of_reach(autoresearch, tmp_path):
    deb, tarball, prefix = make_packages(autoresearch, tmp_path)
    depends = run("dpkg-deb", "--field", deb, "Depends")
    assert all(name in depends for name in ("gcc", "libc6-dev", "libgit2", "libcurl", "libopenblas"))
    with tarfile.open(tarball) as archive:
        in_tarball = {name.partition("/")[2] for name in archive.getnames()}
    for name in (
        "bin/autoresearch",
        "share/systemd/user/autoresearch@.service",
        "share/autoresearch/source/scripts/setup",
    ):
        assert (prefix / name).exists() and name in in_tarball
    run(
        "cmake",
        "-S",
        prefix / "share/autoresearch/source",
        "-B",
        tmp_path / "build",
        "-DBUILD_TESTING=OFF",
        "-DAUTORESEARCH_CUDA=OFF",
    )

    use_with_the_checkout_hidden(autoresearch, prefix, tmp_path)
    do_the_main_job(autoresearch)


GENERATE = """
from transformers import AutoModelForCausalLM, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained("model", trust_remote_code=True)
model = AutoModelForCausalLM.from_pretrained("model", trust_remote_code=True)
tokens = model.generate(**tokenizer("the sea", return_tensors="pt"), max_new_tokens=12, do_sample=False)
print(tokenizer.decode(tokens[0], skip_special_tokens=True))
"""


def prepare_own_text(autoresearch):
    import datasets  # noqa: PLC0415

    parts = [documents(100, seed=seed, words=["the", "sea", "ship", "sails", "naïve", "storm"]) for seed in range(6)]
    save(autoresearch, "text/a.parquet", as_parquet({"text": parts[0]}))
    save(autoresearch, "text/b.jsonl.xz", lzma.compress(as_jsonl(parts[1]).encode()))
    save(autoresearch, "marked.txt", "<|endoftext|>\r\n".join(parts[2]))
    datasets.Dataset.from_dict({"text": parts[3]}).save_to_disk(autoresearch.cwd / "saved")
    save(autoresearch, "chats.jsonl", lines({"messages": [{"role": "user", "content": text}]} for text in parts[4]))
    save(autoresearch, "more.zip", as_zip({"c.csv": as_csv(parts[5])}))
    sources = [f"--from={path}" for path in ("text", "marked.txt", "saved", "chats.jsonl")]
    autoresearch("prepare", "small", *sources, "--vocab", 280)
    texts = prepared(autoresearch, "small", "--add", "more.zip").all_texts()
    parts[4] = [f"user: {text}" for text in parts[4]]
    assert all(len(set(part) & set(texts)) > 50 for part in parts)


@pytest.mark.long
def test_the_deb_takes_own_text_to_an_exported_winner(autoresearch, tmp_path):
    use_with_the_checkout_hidden(autoresearch, make_packages(autoresearch, tmp_path)[2], tmp_path)
    prepare_own_text(autoresearch)
    autoresearch("init", "lab")
    lab = autoresearch.cwd = autoresearch.cwd / "lab"
    # A head that hardly learns leaves the tuner a gain to find.
    night = [*SMALL_RUN, "--set", "UNEMBEDDING_LR=0.001", "--judge", "strict", "--tag", "first", "--max", 6]
    assert autoresearch.json("run", *night)["kept"] > 0

    assert autoresearch.json("scale", "--longer", 2, "--seeds", 2)["verdict"] in ("holds", "not shown", "reversed")
    board = lab / shlex.split(autoresearch("tensorboard").stdout)[-1]
    assert len(read_with_tensorboard(board / "first")["night/experiments"]) == 6
    assert len(read_with_tensorboard(board / "first/exp0")["train/loss"]) == 4
    assert [len(read_with_tensorboard(path)["train/loss"]) for path in board.glob("first/scale/*/*")] == [8] * 4

    def with_torch(*words, **settings):
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")} | settings
        return run(ROOT / "scripts/torch-python", *words, cwd=lab, env=environment)

    ours = autoresearch.json("sample", "--tag", "first", "--prompt", "the sea", "--temperature", 0, "--max-tokens", 12)
    autoresearch("export", "--tag", "first", "--to", "model")
    assert with_torch("-c", GENERATE) == ours["text"] + "\n"

    autoresearch("export", "--recipe", "--tag", "first", "--to", "recipe")
    for split in ("train", "val"):
        autoresearch("prepare", "small", "--export", "recipe", "--split", split, "--rows", 16, "--seq", 32)
    shutil.copy(ROOT / "tests/export/their_prepare.py", lab / "recipe/prepare.py")
    summary = with_torch("recipe/train.py", STEPS="4", COMPILE="0", CUDA_VISIBLE_DEVICES="")
    assert 0 < float(re.search(r"^val_bpb: +(\S+)", summary, re.M)[1]) < 8
