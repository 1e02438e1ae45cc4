"""Hosts on one machine: a network namespace each, joined by a bridge, with a name server of their own.

Needs root, util-linux and iproute2. The program first moves into namespaces of its own, so the machine's network and
mounts are never touched, and whatever it has started ends with it.
"""

import os
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Word = str | Path

REPOSITORY = Path(__file__).resolve().parents[2]
# A range that is set aside for examples.
SUBNET = "192.0.2"
HUB = f"{SUBNET}.254"
BRIDGE = "rig"


def run(*words: Word, env: Mapping[str, str] | None = None, stdin: str = "") -> str:
    """What a command prints. It must succeed."""
    done = subprocess.run(words, env=env, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(map(str, words))} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def wait_for(what: str, probe: Callable[[], T | None], seconds: float = 120) -> T:
    """The first true thing that `probe` returns."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.05)
    return found


def enter() -> None:
    """Runs this program again in an empty network, and returns only there. Fetch what it needs before this."""
    if os.getpid() == 1 and os.environ.get("FERRYMQ_RIG"):
        return
    if os.geteuid() != 0:
        sys.exit("network namespaces need root")
    unshare = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    sys.stdout.flush()
    os.execvpe("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]], {**os.environ, "FERRYMQ_RIG": "1"})


class Host:
    """An address, a host name and mounts of its own. The rest of the file system is the machine's."""

    def __init__(self, name: str, number: int, folder: Path, search: Sequence[str]) -> None:
        self.name, self.address, self.log = name, f"{SUBNET}.{number}", folder / f"{name}.log"
        self.link = f"veth{number}"
        self.holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        assert self.holder.stdin and self.holder.stdout
        # The echo shows that the namespaces are there.
        self.holder.stdin.write(b".")
        if not self.holder.stdout.read(1):
            raise RuntimeError("unshare could not make the namespaces")
        peer = f"peer name eth0 netns {self.holder.pid}"
        run("ip", *f"link add {self.link} up master {BRIDGE} type veth {peer}".split())
        self.run("ip", "-batch", "-", stdin=f"address add {self.address}/24 dev eth0\nlink set eth0 up\nlink set lo up")
        self.run("hostname", name)
        self.resolv_conf = folder / f"{name}-{number}.resolv.conf"
        self.resolv_conf.write_text(f"nameserver {HUB}\n" + (f"search {' '.join(search)}\n" if search else ""))
        self.mount(self.resolv_conf, "/etc/resolv.conf")

    def command(self, *words: Word) -> list[Word]:
        """The words that run a command on this host, as the same process."""
        return ["nsenter", f"--target={self.holder.pid}", "--net", "--mount", "--uts", *words]

    def run(self, *words: Word, env: Mapping[str, str] | None = None, stdin: str = "") -> str:
        return run(*self.command(*words), env=env, stdin=stdin)

    def start(self, *words: Word, env: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
        """Starts a command, whose output is added to `log`."""
        with self.log.open("ab") as log:
            return subprocess.Popen(self.command(*words), env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def mount(self, source: Word, target: Word, read_only: bool = False) -> None:
        """Shows a file or folder at `target`, which must exist, to this host alone."""
        self.run("mount", "--bind", *(["--read-only"] if read_only else []), source, target)

    def remove(self) -> None:
        """Takes the address off the network. End the host's processes first, unless they are to be cut off."""
        run("ip", "link", "delete", self.link)
        self.holder.communicate()


class Network:
    """This process is on it too, at `HUB`, and reaches hosts by address."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # What the name server answers, from the next query on. Any other name does not exist.
        self.names: dict[str, list[str]] = {}
        self.hosts = 0
        setup = f"link set lo up\nlink add {BRIDGE} address 02:00:00:00:00:fe up type bridge\n"
        run("ip", "-batch", "-", stdin=f"{setup}address add {HUB}/24 dev {BRIDGE}")
        self.server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.server.bind((HUB, 53))
        threading.Thread(target=self._serve_names, daemon=True).start()

    def host(self, name: str, search: Sequence[str] = ()) -> Host:
        """A new host, at an address that none has had. It has no entry in `names` yet."""
        self.hosts += 1
        return Host(name, self.hosts, self.folder, search)

    def _serve_names(self) -> None:
        while True:
            query, asker = self.server.recvfrom(512)
            labels, at = [], 12
            while length := query[at]:
                labels.append(query[at + 1 : at + 1 + length].decode().lower())
                at += 1 + length
            known = self.names.get(".".join(labels))
            addresses = known if known and query[at + 1 : at + 3] == b"\0\1" else []
            no_such_name = 0 if known else 3
            head = query[:2] + struct.pack(">5H", 0x8580 | no_such_name, 1, len(addresses), 0, 0)
            records = (struct.pack(">3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(it) for it in addresses)
            self.server.sendto(head + query[12 : at + 5] + b"".join(records), asker)


@contextmanager
def network() -> Iterator[Network]:
    """Call it once, after `enter`. If the block fails, the end of each host's log is printed."""
    assert os.getpid() == 1, "enter() comes first"
    with tempfile.TemporaryDirectory(prefix="ferrymq-rig.", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        folder.chmod(0o755)
        try:
            yield Network(folder)
        except Exception:
            for log in sorted(folder.glob("*.log")):
                lines = log.read_text(errors="replace").splitlines()
                print(f"--- {log.name}", *lines[-40:], sep="\n", file=sys.stderr)
            raise
