"""A real sshd for each connection to a loopback port, with a home folder of its own and a cable that can be pulled."""

import contextlib
import getpass
import os
import socket
import subprocess
import threading
from pathlib import Path

SSHD = "/usr/sbin/sshd"


def make_key(path: Path) -> str:
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()


class SshHost:
    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        self.folder, self.home = folder, folder / "home"
        self.work = self.home / "autoresearch-c"
        self.home.mkdir(parents=True)
        self.host_key = make_key(folder / "host")
        self.online = False
        self.turned_away = 0
        self.connections: list[tuple[socket.socket, subprocess.Popen[bytes]]] = []
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # sshd's empty jail, which its service would have made
        settings = " ".join(f'"{name}={value}"' for name, value in (environment | {"HOME": self.home}).items())
        (folder / "sshd_config").write_text(
            f"HostKey {folder}/host\nAuthorizedKeysFile {folder}/authorized_keys\nStrictModes no\nPermitUserRC no\n"
            "UsePAM no\nPasswordAuthentication no\nKexAlgorithms curve25519-sha256\n"
            f'SetEnv {settings}\nForceCommand cd && eval "$SSH_ORIGINAL_COMMAND"\n'
        )
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.options = ["--ssh-option", f"Port={self.port}", "--ssh-option", f"User={getpass.getuser()}"]
        threading.Thread(target=self.serve, daemon=True).start()

    def boot(self, public_keys: list[str], private_host_key: str = "") -> None:
        if private_host_key:
            (self.folder / "host").write_text(private_host_key)
            (self.folder / "host.pub").unlink(missing_ok=True)
        (self.folder / "authorized_keys").write_text("\n".join(public_keys) + "\n")
        self.online = True

    def serve(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self.listener.accept()
                if not self.online:
                    self.turned_away += 1
                    connection.close()
                    continue
                command = [SSHD, "-i", "-f", f"{self.folder}/sshd_config", "-E", f"{self.folder}/sshd.log"]
                sshd = subprocess.Popen(command, stdin=connection.fileno(), stdout=connection.fileno())
                self.connections.append((connection, sshd))

    def pull_cable(self) -> None:
        self.online = False
        while self.connections:
            connection, sshd = self.connections.pop()
            with connection, contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            sshd.wait()

    def close(self) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.pull_cable()
