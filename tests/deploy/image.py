#!/usr/bin/env python3
"""Builds the image with buildah, runs it alone, and then runs the services of the Compose file on three hosts.

No Docker engine takes part: `docker-compose config` reads the file, and `buildah run` gives each service its image's
user and command, and its own environment, volumes and health check. Needs root, and Debian's buildah, docker-compose,
procps and iproute2.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any

import java_client
import rig
from java_client import JavaClient

BACKLOG = 2000


class Container:
    def __init__(self, host: rig.Host, service: dict[str, Any]) -> None:
        self.host, self.service = host, service
        self.image = json.loads(rig.run("buildah", "inspect", "--type", "image", service["image"]))["Docker"]["config"]
        self.name = rig.run("buildah", "from", "--pull-never", service["image"]).strip()
        self.root = Path(rig.run("buildah", "mount", self.name).strip())
        self.flags = ["--isolation=chroot", "--user", self.image["User"]]
        self.flags += [f"--cap-drop={capability}" for capability in service.get("cap_drop", [])]
        self.flags += [f"--env={name}={value}" for name, value in service["environment"].items()]
        for volume in service["volumes"]:
            source = Path(volume["source"])
            if volume["type"] == "volume":
                source = host.log.with_name(volume["source"])
                # Else buildah mounts the image's own volume there too, and at random on top.
                rig.run("buildah", "config", "--volume", f"{volume['target']}-", self.name)
                # An engine makes a new volume from the image's directory, owner and all.
                if not source.exists():
                    rig.run("cp", "-a", self.root / volume["target"].lstrip("/"), source)
            self.flags.append(f"--volume={source}:{volume['target']}:{'ro' if volume.get('read_only') else 'rw'}")

    def command(self, words: list[str]) -> list[str]:
        return ["buildah", "run", *self.flags, self.name, "--", *words]

    def start(self) -> None:
        self.buildah = self.host.start(*self.command(self.image["Entrypoint"] + self.image["Cmd"]))

    def is_healthy(self) -> bool:
        kind, *words = self.service.get("healthcheck", {}).get("test") or self.image["Healthcheck"]["Test"]
        assert kind == "CMD", "the image has no shell"
        return subprocess.run(self.host.command(*self.command(words)), capture_output=True).returncode == 0

    def await_health(self) -> None:
        rig.wait_for(f"{self.host.name} to be healthy", self.is_healthy)

    def stop(self, how: signal.Signals) -> int:
        """Signals the node, which is the last of buildah's line of children, and returns its exit status."""
        pid = str(self.buildah.pid)
        while Path(f"/proc/{pid}/comm").read_text() != "ferrymq\n":
            pid = rig.run("pgrep", "--parent", pid).strip()
        assert "Uid:\t65532\t65532" in Path(f"/proc/{pid}/status").read_text()
        os.kill(int(pid), how)
        return self.buildah.wait()


def build(binary: Path, folder: Path) -> None:
    storage = folder / "storage.conf"
    storage.write_text(f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/images"\nrunroot = "{folder}/run"\n')
    os.environ.update(CONTAINERS_STORAGE_CONF=str(storage), BUILDAH_ISOLATION="chroot", BUILDER="buildah")
    rig.run(rig.REPOSITORY / "deploy/image/build", binary)
    print("ok: built an image of", rig.run("buildah", "images", "--format", "{{.Size}}", "ferrymq").strip())


def alone(network: rig.Network, binary: Path) -> None:
    volume = {"type": "volume", "source": "data", "target": "/var/lib/ferrymq"}
    host = network.host("alone")
    closed = Container(host, {"image": "ferrymq", "environment": {}, "volumes": [volume]})
    closed.start()
    assert closed.buildah.wait() == 2 and "FERRYMQ_PASSWORD" in host.log.read_text()
    assert not closed.is_healthy()

    node = Container(host, {**closed.service, "environment": {"FERRYMQ_PASSWORD": "not-a-secret"}})
    node.start()
    node.await_health()
    for command in ("producer", "consumer"):
        login = ["--user", "admin", "--password", "not-a-secret"]
        rig.run(binary, command, "--brokerUrl", f"tcp://{host.address}:61616", "--messageCount", "10", *login)
    assert node.stop(signal.SIGTERM) == 0
    print("ok: alone, the image needs a password, turns healthy, carries messages and stops in order")


def composed(network: rig.Network, binary: Path, seconds: int) -> None:
    project = network.folder / "compose"
    project.mkdir()
    file, cluster = shutil.copy(rig.REPOSITORY / "deploy/compose/compose.yaml", project), project / "cluster"
    rig.run(binary, "init", "--nodes", "a=ferrymq-a,b=ferrymq-b,c=ferrymq-c", "--out", cluster)
    rig.run("chmod", "-R", "a+rX", *(cluster / node for node in "abc"))
    # The Python that runs Debian's docker-compose reads YAML.
    as_json = "import json, sys, yaml; json.dump(yaml.safe_load(sys.stdin), sys.stdout)"
    rendered = rig.run("docker-compose", "--file", file, "config")
    services = json.loads(rig.run("/usr/bin/python3", "-c", as_json, stdin=rendered))["services"]
    containers: dict[str, Container] = {}

    def up(name: str) -> None:
        """A new container at a new address, whose name resolves only from now on."""
        containers[name] = container = Container(network.host(name), services[name])
        network.names[name] = [container.host.address]
        container.start()

    def down(name: str, how: signal.Signals) -> int:
        container = containers.pop(name)
        status = container.stop(how)
        del network.names[name]
        container.host.remove()
        return status

    for name in services:
        assert not any(container.is_healthy() for container in containers.values())
        up(name)
    for container in containers.values():
        container.await_health()
    print("ok: the Compose file's services find each other by name, and turn healthy once all three are up")

    url = f"failover:({','.join(f'ssl://{name}:61616' for name in services)})"
    password = (cluster / "admin.password").read_text().strip()
    client = JavaClient(network.host("client"), url, cluster / "ca.pem", "admin", password)
    client.fill(BACKLOG)
    first = containers["ferrymq-a"]
    login = ["--user", "admin", "--password", password]
    status = json.loads(first.host.run(*first.command(["/ferrymq", "status", "--json", *login])))
    with client.ledger("kill -9 of the master's container", seconds):
        master = containers[f"ferrymq-{status['master']}"]
        master.stop(signal.SIGKILL)
        master.start()
        master.await_health()

    assert [down(name, signal.SIGTERM) for name in services] == [0, 0, 0]
    for name in services:
        up(name)
    for container in containers.values():
        container.await_health()
    client.drain(BACKLOG)
    assert [down(name, signal.SIGTERM) for name in services] == [0, 0, 0]
    print(f"ok: {BACKLOG} waiting messages outlive new containers at new addresses")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a static ferrymq")
    parser.add_argument("--seconds", type=int, default=15, help="of load for the fault")
    arguments = parser.parse_args()
    java_client.fetch()
    rig.enter()
    binary = arguments.binary.resolve()
    with rig.network() as network:
        build(binary, network.folder)
        alone(network, binary)
        composed(network, binary, arguments.seconds)


if __name__ == "__main__":
    main()
