"""A Debian system that boots under systemd-nspawn on a host of the rig, with a real systemd as its first process."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig import REPOSITORY, Host, Word, run, wait_for

DEBIAN = REPOSITORY / "target/debian-root"
CGROUPS = Path("/sys/fs/cgroup")


def fetch() -> None:
    """Call it while there is still a network."""
    if not DEBIAN.exists():
        draft = DEBIAN.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        DEBIAN.parent.mkdir(exist_ok=True)
        run("debootstrap", "--variant=minbase", "--include=systemd,systemd-sysv,dbus", "bookworm", draft)
        draft.rename(DEBIAN)


class Machine:
    def __init__(self, host: Host, folder: Path) -> None:
        self.host, self.root = host, folder / "root"
        for name in ("root", "changes", "work"):
            (folder / name).mkdir(parents=True)
        layers = f"lowerdir={DEBIAN.resolve()},upperdir={folder}/changes,workdir={folder}/work"
        host.run("mount", "-t", "overlay", "-o", layers, "overlay", self.root)
        host.run("mount", "-t", "tmpfs", "tmpfs", "/run")
        self.cgroups = [own / f"{folder.parent.name}-{host.name}" for own in own_cgroups()]
        self.nspawn: subprocess.Popen[bytes] | None = None
        self.first = ""

    def boot(self) -> None:
        """Its systemd manages the cgroup that it starts in, so each machine gets a new one."""
        for cgroup in self.cgroups:
            cgroup.mkdir()
        join = 'for cgroup in $0; do echo 0 >"$cgroup/cgroup.procs"; done; exec "$@"'
        flags = "--boot --quiet --keep-unit --register=no --link-journal=no --resolv-conf=copy-host --console=pipe"
        nspawn: list[Word] = ["systemd-nspawn", *flags.split(), "--machine", self.host.name, "--directory", self.root]
        self.nspawn = self.host.start("sh", "-ec", join, " ".join(map(str, self.cgroups)), *nspawn)
        pgrep = ["pgrep", "--parent", str(self.nspawn.pid), "--exact", "systemd"]
        self.first = wait_for("systemd", lambda: subprocess.run(pgrep, capture_output=True, text=True).stdout.strip())
        wait_for("the boot", lambda: self.attempt("systemctl is-active multi-user.target").returncode == 0)

    def power_off(self) -> None:
        if self.nspawn:
            # systemd-nspawn passes this on as a request to shut down in order.
            self.nspawn.terminate()
            self.nspawn.wait()
            self.nspawn = None
            run("find", *self.cgroups, "-depth", "-type", "d", "-delete")

    def command(self, script: str) -> list[Word]:
        path = "PATH=/usr/sbin:/usr/bin"
        return ["nsenter", f"--target={self.first}", "--all", "env", "-i", path, "sh", "-ec", script]

    def run(self, script: str, stdin: str = "") -> str:
        return run(*self.command(script), stdin=stdin)

    def attempt(self, script: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self.command(script), capture_output=True, text=True, check=False)

    def receive(self, source: Path) -> None:
        """Copies a file or a folder into /root."""
        self.host.run("cp", "-a", source, self.root / "root")


def own_cgroups() -> list[Path]:
    """This process's place in each hierarchy by which systemd tells services apart."""
    places = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    mounts = {"name=systemd": "systemd", "": "unified"} if "name=systemd" in places else {"": ""}
    return [CGROUPS / mount / places[key].lstrip("/") for key, mount in mounts.items()]


@contextmanager
def booted(host: Host, folder: Path) -> Iterator[Machine]:
    """The journal of the `ferrymq` service ends up in the host's log."""
    machine = Machine(host, folder)
    try:
        machine.boot()
        yield machine
    finally:
        with host.log.open("a") as log:
            log.write(machine.attempt("journalctl --unit ferrymq --output cat").stdout)
        machine.power_off()
