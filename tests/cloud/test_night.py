"""Real runs on the CPU, over a real sshd on loopback."""

import json
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from tests.cloud.ocean_mock import DELETE_TOKEN, TOKEN
from tests.cloud.ssh_host import make_key
from tests.support.llm_server import KEY, LlmServer, proposal
from tests.support.small_job import SMALL_RUN, write_corpus

JOB = ["--", *SMALL_RUN, "--tag", "night", "--max", 2]


class HeldLlm(LlmServer):
    """Keeps a run in its middle until released."""

    def __init__(self):
        super().__init__(then=self.answer)
        self.asked, self.released = threading.Event(), threading.Event()

    def answer(self, _request):
        self.asked.set()
        self.released.wait(300)
        return proposal("a higher rate", MATRIX_LR=0.05)

    def __exit__(self, *arguments):
        self.released.set()
        super().__exit__(*arguments)


def read_until(process, text):
    seen = ""
    for line in process.stdout:
        seen += line
        if text in line:
            return seen
    pytest.fail(f"it ended without '{text}':\n{seen}")


def git(folder, *words):
    return subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def assert_collected(cloud, lab, experiments):
    (mirror,) = (lab / "collected").glob("*-*")
    assert cloud.program.json("status", cwd=mirror)["experiments"] == experiments
    for name in "results.tsv", "tags/night/best.safetensors", "experiments/exp0/train.log":
        path = f"results/small/{name}"
        assert (mirror / path).read_bytes() == (cloud.host.work / "lab" / path).read_bytes()
    assert "Linux" in (mirror / "machine.txt").read_text() and (mirror / "job.log").stat().st_size
    branch = git(cloud.host.work / "lab", "rev-parse", "autoresearch/night")
    assert git(mirror, "rev-parse", "autoresearch/night") == branch
    assert git(lab, "rev-parse", f"{mirror.name}/autoresearch/night") == branch
    assert "collected" not in git(lab, "status", "--short")
    return mirror


def test_night_comes_through_every_fault_of_the_api_and_a_dropped_connection(cloud, lab):
    api = cloud.api
    api.rate_limited, api.full_regions = ["GET", "POST", "POST", "DELETE"], {"nyc2"}
    api.create_fault, api.hidden_listings, api.boot_polls = "lost", 1, 2
    api.on_active = lambda *booted: threading.Timer(0.5, cloud.boot, booted).start()
    (lab / "program.md").write_text("Try only rates.\n")
    with HeldLlm() as llm, cloud.start("night", "--yes", *JOB, env=llm.anthropic_env) as night:
        output = read_until(night, "The job runs")
        assert llm.asked.wait(120)
        cloud.host.pull_cable()
        output += read_until(night, "No connection")
        llm.released.set()
        cloud.host.online = True
        output += night.stdout.read()
    assert night.returncode == 0, output
    assert output.index("$3.39 an hour") < output.index("Destroyed")
    assert [request["region"] for request in api.requests.values()] == ["tor1"]
    assert not api.droplets and not api.volumes and not api.rate_limited
    assert "Try only rates." in llm.prompts[0]
    mirror = assert_collected(cloud, lab, 2)
    assert "a higher rate" in (mirror / "results/small/results.tsv").read_text()

    def holders(folder, secret):
        return [path for path in folder.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]

    (key_file,) = holders(cloud.host.home, KEY)
    assert key_file.stat().st_mode & 0o777 == 0o600
    assert not holders(cloud.host.home, TOKEN) and not holders(lab, KEY) and KEY not in output
    (token_file,) = holders(cloud.host.home, DELETE_TOKEN)
    assert token_file.stat().st_mode & 0o777 == 0o600 and "dop_v1" not in output
    assert not any(holders(folder, "dop_v1") + holders(folder, KEY) for folder in (lab, cloud.folder / "volumes"))


def test_the_same_command_picks_up_after_ctrl_c_and_a_reboot(cloud, lab):
    with HeldLlm() as llm:
        with cloud.start("night", "--yes", *JOB, env=llm.anthropic_env) as night:
            read_until(night, "The job runs")
            assert llm.asked.wait(120)
            night.send_signal(signal.SIGINT)
            assert "so does billing" in night.stdout.read()
        assert "still running" in cloud("destroy", status=1).stderr
        assert "other options" in cloud("run", *JOB, "--seed", 1, status=1).stderr
        assert "Job: running" in cloud("monitor").stdout

        status = json.loads((cloud.host.work / "lab/results/small/.runner_status.json").read_text())
        os.killpg(os.getpgid(status["pid"]), signal.SIGKILL)
        subprocess.run(["flock", cloud.host.work / "job/lock", "true"], check=True)
        assert "not collected" in cloud("destroy", status=1).stderr
        llm.asked.clear()
        (cloud.host.work / "volume").unlink()
        cloud.run_boot_script()
        assert llm.asked.wait(120)
        llm.released.set()
        assert "Carrying on" in cloud("night", *JOB, env=llm.anthropic_env).stdout
    assert len(cloud.api.requests) == 1 and not cloud.api.droplets
    assert_collected(cloud, lab, 2)


def test_a_failed_setup_leaves_no_droplet(cloud, lab):
    (cloud.source / "scripts/setup").write_text("#!/bin/sh\nprintf 'no \\033[2Jcompiler\\n'; exit 1\n")
    done = cloud("night", "--yes", *JOB, status=1)
    assert "compiler" in done.stdout and "\033" not in done.stdout and "setup failed" in done.stderr
    assert cloud.api.requests and not cloud.api.droplets and not cloud.api.volumes


@pytest.mark.parametrize("words", [["night", "--yes", *JOB], ["create", "--yes"]])
def test_a_droplet_that_never_boots_is_given_back(cloud, lab, words):
    cloud.api.on_active = lambda *_: next(iter(cloud.api.droplets.values())).update(status="off")
    assert "powered off" in cloud(*words, status=1).stderr
    assert cloud.api.requests and not cloud.api.droplets and not cloud.api.volumes


def test_a_suite_runs_too(cloud, lab):
    cloud("night", "--yes", "--suite", "--", "small", *SMALL_RUN[2:], "--max", 1, "--llm", "none", "--detach")
    (results,) = lab.glob("collected/*/results/small/results.tsv")
    assert "baseline" in results.read_text() and not cloud.api.droplets


def test_any_ssh_host_step_by_step(cloud, lab, tmp_path):
    cloud.host.boot([make_key(tmp_path / "me")])
    known_hosts = tmp_path / "known_hosts"
    cloud.host.options += ["--host", "127.0.0.1", "--ssh-option", f"IdentityFile={tmp_path}/me"]
    cloud.host.options += ["--ssh-option", f"UserKnownHostsFile={known_hosts}"]
    assert "Host key verification failed" in cloud("setup", status=1).stderr
    known_hosts.write_text(f"[127.0.0.1]:{cloud.host.port} {cloud.host.host_key}")

    hostile = '$(touch ~/pwned) `touch ~/pwned`; it\'s "text"'
    with LlmServer(then=proposal("a higher rate", MATRIX_LR=0.05), models=None) as llm:
        assert "program sent: 1" in cloud("run", *JOB, "--model", hostile, "--llm=openai", env=llm.openai_env).stdout
        assert "baseline" in cloud("monitor", "--log", "--watch").stdout
    assert llm.requests[0].body["model"] == hostile and not (cloud.host.home / "pwned").exists()
    assert "program sent: 0" in cloud("setup").stdout
    (lab / "program.md").write_text("Changed.\n")
    assert "lab sent: 1" in cloud("push", *JOB).stdout

    cloud("collect")
    assert_collected(cloud, lab, 2)
    assert not cloud.api.calls


def test_a_tag_on_the_machine_keeps_its_data_when_another_version_is_sent(cloud, lab, tmp_path):
    cloud("create", "--yes")
    cloud("push", *JOB)
    there = cloud.host.work / "cache/datasets/small"
    first = json.loads((there / "manifest.json").read_text())
    shutil.rmtree(Path(cloud.program.env["AUTORESEARCH_CACHE"]) / "datasets/small")
    cloud.program(*write_corpus(tmp_path / "again"), "--vocab", 300)
    cloud("push", *JOB)
    assert json.loads((there / "manifest.json").read_text()) != first
    assert [json.loads(path.read_text()) for path in there.glob("version-*")] == [first]


def test_the_cap_on_the_llm_is_shown_first_and_only_its_key_travels(cloud, lab):
    with LlmServer(then=proposal("a higher rate", MATRIX_LR=0.05)) as llm:
        env = llm.anthropic_env | {"OPENAI_API_KEY": "sk-made-up-unused"}
        assert "capped at $20.00" in cloud("night", *JOB, env=env, status=1).stderr
        done = cloud("night", "--yes", *JOB, "--max-dollars", 3, env=env)
    assert "capped at $3.00" in done.stderr and b"--max-dollars=3\0" in (cloud.host.work / "job/words").read_bytes()
    assert b"unused" not in (cloud.host.work / "job/environment").read_bytes()


@pytest.mark.long
def test_night_builds_the_real_source_on_the_machine(cloud, lab):
    cloud.source = None
    cloud("night", "--yes", *JOB, "--llm", "none", timeout=3600)
    assert not (cloud.host.work / "source/build/autoresearch").is_symlink()
    assert_collected(cloud, lab, 2)
    assert not cloud.api.droplets
