#!/usr/bin/env python3
"""Follows docs/vms.md and docs/upgrades.md on three Debian machines, with a Java client on a fourth host.

Needs root, and Debian's debootstrap, systemd-container, dpkg-dev, procps and iproute2.
"""

import argparse
import json
import os
import re
import ssl
import subprocess
from contextlib import ExitStack
from pathlib import Path

import java_client
import machine as machines
import rig
from java_client import JavaClient
from machine import Machine

CONFIG = "/etc/ferrymq/ferrymq.toml"
APPLICATION, PASSWORD = "orders-app", "not-a-secret"
BACKLOG = 2000


def show(machine: Machine, name: str) -> str:
    return machine.run(f"systemctl show --value --property {name} ferrymq").strip()


def package(binary: Path, revision: int, folder: Path) -> Path:
    environment = {**os.environ, "DEB_REVISION": str(revision)}
    return Path(rig.run(rig.REPOSITORY / "deploy/deb/build", binary, folder, env=environment).strip())


def install(machine: Machine, deb: Path) -> None:
    machine.receive(deb)
    machine.run(f"apt-get install --yes --allow-downgrades /root/{deb.name}")


def try_package(machine: Machine, log: Path) -> None:
    verdict = machine.attempt("systemd-analyze verify ferrymq.service")
    assert (verdict.returncode, verdict.stdout, verdict.stderr) == (0, "", ""), verdict
    print("ok: systemd-analyze verify;", machine.run("systemd-analyze security ferrymq").splitlines()[-1])

    with log.open("w") as output:
        script = "cd /root; echo $$ >pid; exec ferrymq dev-cluster"
        trial = subprocess.Popen(machine.command(script), stdout=output, stderr=output)
    url = rig.wait_for("dev-cluster", lambda: re.search(r"failover:\(tcp\S+\)", log.read_text()))[0]
    machine.run(f"ferrymq producer --brokerUrl '{url}' --messageCount 10")
    machine.run(f"ferrymq consumer --brokerUrl '{url}' --messageCount 10")
    machine.run("kill -INT $(cat /root/pid)")
    assert trial.wait() == 0
    print("ok: the package's dev-cluster carries messages")

    assert machine.attempt("systemctl start ferrymq").returncode != 0
    assert (show(machine, "SubState"), show(machine, "ExecMainStatus")) == ("failed", "2")
    print("ok: without a configuration the service fails, and stays down")


class Broker:
    def __init__(self, nodes: dict[str, Machine], operator: rig.Host, binary: Path, out: Path) -> None:
        self.nodes, self.operator, self.binary, self.out = nodes, operator, binary, out

    def ferrymq(self, *words: rig.Word) -> str:
        return self.operator.run("sh", "-c", '. "$0" && exec "$@"', self.out / "admin.env", self.binary, *words)

    def await_voter(self, node: str) -> None:
        self.ferrymq("ready", "--voter", "--wait", "2m", "--url", f"https://mq-{node}.example.com:8161")

    def await_voters(self) -> None:
        for node in self.nodes:
            self.await_voter(node)

    def master(self) -> Machine:
        return self.nodes[json.loads(self.ferrymq("status", "--json"))["master"]]

    def found(self) -> str:
        """Returns the clients' URL."""
        nodes = ",".join(f"{node}=mq-{node}.example.com" for node in self.nodes)
        printed = self.operator.run(self.binary, "init", "--name", "orders", "--nodes", nodes, "--out", self.out)
        # Each start returns before the next begins.
        for node, machine in self.nodes.items():
            machine.receive(self.out / node)
            machine.run(f"install -m 640 -g ferrymq -t /etc/ferrymq /root/{node}/*; systemctl enable --now ferrymq")
        self.await_voters()
        assert [member["voter"] for member in json.loads(self.ferrymq("cluster", "members", "--json"))] == [True] * 3
        print("ok: three nodes from ferrymq init form a broker")
        return re.findall(r"failover:\(ssl\S+\)", printed)[0]

    def check_confinement(self) -> None:
        machine = self.master()
        rig.wait_for("the role in systemctl status", lambda: show(machine, "StatusText") == "master")
        process = f"/proc/{show(machine, 'MainPID')}"
        assert machine.run(f"stat --format %U {process}") == "ferrymq\n"
        status = machine.run(f"cat {process}/status")
        for line in ("NoNewPrivs:\t1", "Seccomp:\t2", "CapBnd:\t0000000000000000"):
            assert line in status, status
        options = {
            fields[4]: fields[5] for fields in map(str.split, machine.run(f"cat {process}/mountinfo").splitlines())
        }
        assert options["/"].startswith("ro") and options["/var/lib/ferrymq"].startswith("rw"), options
        print("ok: the node runs as its own user, without privileges, on a read-only root")

    def add_application(self) -> None:
        hashed = rig.run(self.binary, "hash-password", stdin=PASSWORD).strip()
        for machine in self.nodes.values():
            pid = show(machine, "MainPID")
            machine.run(f"echo '[[usr]]' >>{CONFIG}")
            assert machine.attempt("systemctl reload ferrymq").returncode != 0
            user = f'[[user]]\nname = "{APPLICATION}"\npassword_hash = "{hashed}"\n'
            machine.run(f"sed -i '$d' {CONFIG}; cat >>{CONFIG}; systemctl reload ferrymq", stdin=user)
            self.await_log(machine, "reloaded users, permissions and policies on SIGHUP")
            assert show(machine, "MainPID") == pid
        print("ok: systemctl reload fails on a mistake, and adds a user without a restart")

    def await_log(self, machine: Machine, text: str) -> None:
        rig.wait_for(text, lambda: text in machine.run("journalctl --unit ferrymq --output cat"))

    def renew_certificates(self) -> None:
        nodes = [f"{node}=mq-{node}.example.com" for node in self.nodes]
        self.ferrymq("certs", "node", "--dir", self.out, "--broker", "orders", "--replace", *nodes)
        for node, machine in self.nodes.items():
            for extension in ("pem", "key"):
                machine.receive(self.out / f"orders-{node}.{extension}")
            machine.run(f"install -m 640 -g ferrymq -t /etc/ferrymq /root/orders-{node}.*")
            self.await_certificate(machine, (self.out / f"orders-{node}.pem").read_text())
        print("ok: renewed certificates are served without a restart")

    def await_certificate(self, machine: Machine, pem: str) -> None:
        rig.wait_for("the new certificate", lambda: ssl.get_server_certificate((machine.host.address, 8161)) == pem)

    def kill_master(self) -> None:
        machine = self.master()
        machine.run("systemctl kill --signal KILL ferrymq")
        rig.wait_for("systemd to restart the node", lambda: show(machine, "NRestarts") == "1")
        self.await_voters()

    def restart_in_turn(self) -> None:
        master = self.master()
        for node, machine in sorted(self.nodes.items(), key=lambda pair: pair[1] is master):
            machine.run("systemctl restart ferrymq")
            self.await_voter(node)
            assert machine.run(f"readlink /proc/{show(machine, 'MainPID')}/exe") == "/usr/bin/ferrymq\n"

    def reboot(self) -> None:
        for machine in self.nodes.values():
            machine.power_off()
        for machine in self.nodes.values():
            machine.boot()
        self.await_voters()

    def replace_disk(self, node: str) -> None:
        machine = self.nodes[node]
        machine.run("systemctl stop ferrymq")
        assert (show(machine, "Result"), show(machine, "ExecMainStatus")) == ("success", "0")
        machine.run("rm -r /var/lib/ferrymq; systemctl start ferrymq")
        self.await_voter(node)
        self.ferrymq("cluster", "transfer", node)


def drill(network: rig.Network, stack: ExitStack, binary: Path, former: Path, seconds: int) -> None:
    folder = network.folder
    old, new = package(former, 1, folder), package(binary, 2, folder)
    nodes = {node: stack.enter_context(machines.booted(network.host(f"mq-{node}"), folder / node)) for node in "abc"}
    for node, machine in nodes.items():
        network.names[f"mq-{node}.example.com"] = [machine.host.address]
        install(machine, old)
    try_package(nodes["a"], folder / "dev-cluster.log")

    broker = Broker(nodes, network.host("client"), binary, folder / "orders")
    url = broker.found()
    broker.check_confinement()
    broker.add_application()
    broker.renew_certificates()
    client = JavaClient(broker.operator, url, broker.out / "ca.pem", APPLICATION, PASSWORD)
    client.fill(BACKLOG)
    with client.ledger("kill -9 of the master", seconds):
        broker.kill_master()
    for what, deb in (("a rolling upgrade", new), ("a rollback", old), ("the upgrade again", new)):
        for machine in nodes.values():
            pid = show(machine, "MainPID")
            install(machine, deb)
            assert show(machine, "MainPID") == pid, "the package restarts nothing"
        with client.ledger(what, seconds):
            broker.restart_in_turn()
    broker.check_confinement()
    broker.ferrymq("backup", folder / "orders.backup")
    broker.reboot()
    broker.replace_disk("b")
    client.drain(BACKLOG)
    print(f"ok: {BACKLOG} waiting messages outlive all that, a reboot of every machine and a new disk")

    nodes["a"].run(f"apt-get purge --yes ferrymq; test -f /var/lib/ferrymq/manifest; test -f {CONFIG}")
    assert show(nodes["a"], "MainPID") == "0"
    print("ok: a purge stops the node, and keeps its messages and files")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--former", type=Path, help="the binary to upgrade from and roll back to; by default the same")
    parser.add_argument("--seconds", type=int, default=15, help="of load for each fault")
    arguments = parser.parse_args()
    java_client.fetch()
    machines.fetch()
    rig.enter()
    binary = arguments.binary.resolve()
    with rig.network() as network, ExitStack() as stack:
        drill(network, stack, binary, arguments.former or binary, arguments.seconds)


if __name__ == "__main__":
    main()
