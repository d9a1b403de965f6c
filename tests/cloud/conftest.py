import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess

import pytest

from tests.agent.lab import wait_until
from tests.cloud.ocean_mock import DELETE_TOKEN, TOKEN, OceanMock
from tests.cloud.ssh_host import SSHD, SshHost
from tests.support.files import write_script
from tests.support.small_job import write_corpus


class Cloud:
    """`autoresearch cloud`, with the mock API and one ssh host, which becomes whichever droplet boots."""

    def __init__(self, program, folder):
        self.program, self.folder = program, folder
        kept = {name: value for name, value in program.env.items() if name not in ("HOME", "AUTORESEARCH_CACHE")}
        self.machine_env = kept | {"PATH": f"{folder}/machine-bin{os.pathsep}{kept['PATH']}"}
        self.host = SshHost(folder / "machine", self.machine_env)
        self.api = OceanMock(self.boot)
        self.api.on_delete = self.power_off
        # A volume is a folder, and mounting it makes a link.
        self.attached = folder / "attached"
        write_script(folder / "machine-bin/mountpoint", '[ -L "$2" ]')
        write_script(
            folder / "machine-bin/mount",
            f'rmdir "$4" && ln -s "$(realpath {shlex.quote(str(self.attached))})/${{3#LABEL=}}" "$4"',
        )
        # ssh finds ~/.ssh by the account, not by HOME.
        write_script(folder / "bin/ssh", f'exec {shutil.which("ssh")} -F /dev/null "$@"')
        # In place of the real source, whose build takes a minute: the long test has that.
        self.source = folder / "source"
        write_script(
            self.source / "scripts/setup",
            f'cd "$(dirname "$0")/.." && mkdir -p build && ln -sf {shlex.quote(program.path)} build/autoresearch',
        )
        (self.source / "cloud").mkdir()
        (self.source / "cloud/source-files.txt").write_text("scripts\n")
        program.env |= {
            "PATH": f"{folder}/bin{os.pathsep}{program.env['PATH']}",
            "XDG_CONFIG_HOME": str(folder / 'it\'s 100% "config"'),
            "DIGITALOCEAN_API_URL": self.api.url,
            "DIGITALOCEAN_ACCESS_TOKEN": TOKEN,
            "DIGITALOCEAN_DELETE_TOKEN": DELETE_TOKEN,
        }

    def boot(self, request, public_keys):
        heading, config = request["user_data"].split("\n", 1)
        assert heading == "#cloud-config"
        config = json.loads(config)
        assert len(request["user_data"]) <= 65536
        shutil.rmtree(self.host.work, ignore_errors=True)
        (volume,) = (self.api.volumes[number] for number in request["volumes"])
        (self.folder / "volumes" / volume["id"] / volume["filesystem_label"]).mkdir(parents=True, exist_ok=True)
        self.attached.unlink(missing_ok=True)
        self.attached.symlink_to(self.folder / "volumes" / volume["id"])
        for file in config["write_files"]:
            path = self.host.home / file["path"].removeprefix("/root").lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(file["content"].replace("/root", str(self.host.home)))
            path.chmod(int(file["permissions"], 8))
        self.run_boot_script()
        self.host.boot(public_keys, config["ssh_keys"]["ed25519_private"])

    def run_boot_script(self):
        script = self.host.home / "var/lib/cloud/scripts/per-boot/autoresearch"
        subprocess.run([script], env=self.machine_env, check=True)

    def run_cron(self):
        command = (self.host.home / "etc/cron.d/autoresearch").read_text().removeprefix("* * * * * root ")
        subprocess.run(["sh", "-c", command], env=self.machine_env, check=True)

    def kill_guard(self):
        """Ends the guard that this droplet started, which leads a process group."""
        lock = self.host.work / "guard/lock"

        def is_dead():
            if subprocess.run(["flock", "--nonblock", lock, "true"]).returncode == 0:
                return True
            with contextlib.suppress(ProcessLookupError, ValueError):
                os.killpg(int(lock.read_text()), signal.SIGKILL)
            return False

        wait_until(is_dead)

    def power_off(self):
        self.host.pull_cable()
        if (self.host.work / "guard/order").exists():
            (self.host.work / "guard/order").unlink()
            self.kill_guard()

    def words(self, action, *words):
        source = ["--source", self.source] if self.source and action in ("night", "setup", "run", "suite") else []
        return ["cloud", action, *([] if action in ("list", "discard") else self.host.options), *source, *words]

    def __call__(self, *words, **options):
        return self.program(*self.words(*words), **options)

    def start(self, *words, **options):
        return self.program.start(*self.words(*words), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)

    def record(self):
        return next(self.folder.glob("*config*/autoresearch-c/cloud/*/droplet.json"))


@pytest.fixture
def cloud(autoresearch, tmp_path):
    if not all(map(shutil.which, [SSHD, "ssh", "rsync"])):
        pytest.skip("needs sshd, ssh and rsync")
    cloud = Cloud(autoresearch, tmp_path)
    yield cloud
    cloud.power_off()
    cloud.host.close()
    cloud.api.close()


@pytest.fixture
def lab(autoresearch, tmp_path):
    autoresearch("init")
    autoresearch(*write_corpus(tmp_path / "corpus"))
    return autoresearch.cwd
