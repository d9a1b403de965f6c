"""What is brought home replaces nothing of the user's."""

import shutil

import pytest

from tests.cloud.test_night import git
from tests.support.files import write_script

JOURNAL, BEST = "results/small/journal.jsonl", "results/small/tags/night/best.safetensors"


def commit(folder, branch):
    """Adds a commit to a branch that is not checked out."""
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    made = git(folder, *identity, "commit-tree", f"{branch}^{{tree}}", "-p", branch, "-m", str(folder)).strip()
    git(folder, "update-ref", branch, made)
    return made


def contents(mirror):
    files = {path: path.read_bytes() for path in mirror.rglob("*") if path.is_file() and ".git" not in path.parts}
    return files, git(mirror, "for-each-ref")


class Machine:
    BRANCH = "refs/heads/autoresearch/night"

    def __init__(self, cloud):
        cloud("create", "--yes")
        cloud("setup")
        self.lab = cloud.host.work / "lab"
        git(self.lab, "update-ref", self.BRANCH, "HEAD")
        (self.lab / BEST).parent.mkdir(parents=True)
        self.advance()
        cloud("collect")
        (self.mirror,) = cloud.program.cwd.glob("collected/*-*")
        self.advance()

    def advance(self):
        self.head = commit(self.lab, self.BRANCH)
        (self.lab / BEST).write_text(self.head)
        with open(self.lab / JOURNAL, "a") as journal:
            journal.write(f"{self.head}\n")

    def assert_is_in(self, mirror):
        assert (mirror / JOURNAL).read_text() == (self.lab / JOURNAL).read_text()
        assert git(mirror, "rev-parse", self.BRANCH).strip() == self.head


@pytest.fixture
def machine(cloud, autoresearch):
    autoresearch("init")
    return Machine(cloud)


def test_a_mirror_that_cannot_follow_is_left_as_it_is(cloud, machine):
    def same_name(mirror):
        (mirror / "results/report.html").write_text("mine")
        (machine.lab / "results/report.html").write_text("theirs")

    changes = [
        lambda mirror: (mirror / JOURNAL).write_text((mirror / JOURNAL).read_text() + "carried on at home\n"),
        lambda mirror: (mirror / BEST).write_text("trained at home"),
        lambda mirror: commit(mirror, machine.BRANCH),
        same_name,
        lambda _: (machine.lab / JOURNAL).write_text("begun anew\n"),
        lambda _: (machine.lab / BEST).unlink(),
    ]
    mirror = machine.mirror
    for number, change in enumerate(changes, 2):
        machine.advance()
        change(mirror)
        before = contents(mirror)
        assert "stays as it is" in cloud("collect").stdout
        assert contents(mirror) == before
        mirror = machine.mirror.with_name(f"{machine.mirror.name}.{number}")
        machine.assert_is_in(mirror)


def test_a_failed_transfer_loses_nothing_and_a_whole_one_keeps_what_the_user_added(cloud, machine, tmp_path):
    home, mirror = cloud.program.cwd, machine.mirror
    (mirror / "notes.txt").write_text("mine")
    (home / "collected/.gitignore").write_text("mine")
    tracking = f"refs/remotes/{mirror.name}/autoresearch/night"
    mine, before = commit(home, tracking), contents(mirror)
    for fault in "exit 23", f"echo damaged >> collected/.arriving/{BEST}":
        write_script(tmp_path / "bin/rsync", f'{shutil.which("rsync")} "$@"; {fault}')
        cloud("collect", status=1)
        assert contents(mirror) == before and "not collected" in cloud("destroy", status=1).stderr
    (tmp_path / "bin/rsync").unlink()
    cloud("collect")
    machine.assert_is_in(mirror)
    assert (mirror / BEST).read_text() == machine.head and git(home, "rev-parse", tracking).strip() == mine
    assert (mirror / "notes.txt").read_text() == (home / "collected/.gitignore").read_text() == "mine"
