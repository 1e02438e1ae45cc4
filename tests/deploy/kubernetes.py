#!/usr/bin/env python3
"""Installs the Helm chart in a real control plane, and runs its pods in network namespaces. See docs/kubernetes.md."""

import argparse
import json
import os
import secrets
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import rig
from control_plane import ControlPlane, Object, require_tools
from kubelet import Kubelet, Pod
from rig import REPOSITORY, Word, run, wait_for

CHART = REPOSITORY / "deploy/helm/ferrymq"
EXAMPLES = REPOSITORY / "deploy/helm/examples"
MANIFESTS = REPOSITORY / "deploy/kubernetes"
LOAD = REPOSITORY / "tests/load/run"
NAMESPACE = "mq"
GAP_MS_MAX = 500
# CoreDNS, as kubeadm sets it up.
NAMES_CACHED = 30


def passed(what: str) -> None:
    print(f"ok: {what}", flush=True)


def kubectl(*words: Word, stdin: str = "") -> str:
    return run("kubectl", "--namespace", NAMESPACE, "--warnings-as-errors", *words, stdin=stdin)


def helm(*words: Word) -> str:
    return run("helm", "--namespace", NAMESPACE, *words)


def refused(reason: str, action: Callable[..., object], *words: object) -> None:
    try:
        action(*words)
    except RuntimeError as error:
        # What comes first repeats the words.
        assert reason in str(error).partition(":")[2], error
    else:
        raise AssertionError(f"{words} was not refused")


class Site:
    """A cluster of three machines, with a namespace that admits only restricted pods, and a host for clients."""

    def __init__(self, network: rig.Network, binary: Path, options: argparse.Namespace) -> None:
        self.folder, self.binary, self.options = network.folder, binary, options
        self.api = ControlPlane(network.folder)
        self.kubelet = Kubelet(self.api, network, binary)
        machines = [self.kubelet.add_machine() for _ in range(3)]
        self.api.route_services(machines[0])
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ["enforce", "warn"]}
        self.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": labels}})
        self.client = network.host("client", ["cluster.local"])
        self.client.run("ip", "route", "add", "default", "via", rig.HUB)

    def pods(self, name: str = "ferrymq", count: int = 3) -> list[Pod]:
        return [self.kubelet.pod(f"{name}-{number}") for number in range(count)]

    def password(self, user: str, name: str = "ferrymq") -> str:
        return self.api.secret(NAMESPACE, name)[f"password-{user}"].decode()

    def install(self, *words: Word, release: str = "ferrymq") -> None:
        helm("upgrade", "--install", release, CHART, *words)
        self.await_ready(release if release == "ferrymq" else f"{release}-ferrymq")

    def await_ready(self, name: str = "ferrymq") -> None:
        kubectl("rollout", "status", f"statefulset/{name}", "--timeout=180s")
        wait_for("the pods to be ready", lambda: all(pod.ready and not pod.deadline for pod in self.pods(name)))
        wanted = [pod.host.address for pod in self.pods(name)]
        rules = ["nft", "list", "table", "ip", "kube-proxy"]
        wait_for("kube-proxy", lambda: all(f"{address}:" in run(*rules) for address in wanted))

    def ask(self, *words: str, name: str = "ferrymq") -> list[Object]:
        """A command that lists something, as `kubectl exec` would run it."""
        return json.loads(self.kubelet.pod(f"{name}-0").exec("/ferrymq", *words, "--json"))

    def voters(self) -> dict[str, str]:
        return {member["name"]: member["id"] for member in self.ask("cluster", "members") if member["voter"]}

    def traffic(
        self, command: str, count: int, *words: Word, name: str = "ferrymq", scheme: str = "tcp", user: str = "app"
    ) -> str:
        """`ferrymq producer` or `consumer`, through the clients' Service."""
        url = f"failover:({scheme}://{name}.{NAMESPACE}.svc:61616)"
        login = ["--user", user, "--password", self.password(user, name)]
        what = ["--destination", "queue://acme.orders", "--messageCount", str(count)]
        return self.client.run("timeout", "120", self.binary, command, "--brokerUrl", url, *login, *what, *words)

    def waiting(self, name: str = "ferrymq") -> int:
        return sum(queue["ready"] for queue in self.ask("queue", "list", name=name) if queue["name"] == "acme.orders")

    @contextmanager
    def load(self, *words: str) -> Iterator[Object]:
        """Runs the Java client around the block, and then fills in its report, which must account for every message."""
        login = f"jms.userName=app&jms.password={self.password('app')}&jms.checkForDuplicates=false"
        url = f"failover:(tcp://ferrymq.{NAMESPACE}.svc:61616)?{login}"
        self.client.log.write_text("")
        driver, report = self.client.start(LOAD, *words, "--url", url), Object()
        wait_for("the load", lambda: "measuring" in self.client.log.read_text() or driver.poll() is not None)
        yield report
        ended = time.time() * 1000
        status = driver.wait()
        report |= json.loads(self.client.log.read_text().splitlines()[-1])
        assert status == 0 and report["refused"] == 0, report
        assert report["end_epoch_ms"] > ended, "the load ended too early; give it more --seconds"

    def clear(self) -> None:
        """Takes away whatever a check has installed."""
        self.kubelet.names_cached = 0
        crashed = [pod.name for pod in self.kubelet.pods.values() if pod.restarts]
        assert not crashed, f"{crashed} ended unasked"
        for release in helm("list", "--short").split():
            helm("uninstall", release)
        kubectl("delete", "statefulset,service,configmap,secret,networkpolicy,pdb,pvc", "--all")
        wait_for("the pods to end", lambda: not self.api.items("/api/v1/pods"))
        for log in self.folder.glob("*.log"):
            log.write_text("")


def chart(site: Site) -> None:
    """Lints the chart, and has the API server validate it with its options."""
    helm("lint", "--strict", "--kube-version=1.30.0", CHART)
    committed = (MANIFESTS / "ferrymq.yaml").read_text()
    assert run(MANIFESTS / "generate") == committed, "ferrymq.yaml is out of date; run deploy/kubernetes/generate"
    passed("the chart lints, and the manifests are the chart's")
    for setting, reason in [
        ("replicas=2", "replicas"),
        ("replica=3", "replica"),
        ("limits.index_bytes=1Gi", "index_bytes"),
        ("listen.amqp=8161", "amqp"),
        ("auth.users.admin=null", "needs a user with a role"),
        ("tls.allowPlain={http}", "no effect"),
        ("tls.existingSecret=a,tls.certManager.enabled=true", "only one of"),
        ("bridges[0].name=a,bridges[0].uri=grpc://b,bridges[0].user=c", "passwordSecret"),
    ]:
        refused(reason, helm, "template", "ferrymq", CHART, "--set", setting)
    passed("mistakes in the values are refused")
    options: list[Word] = ["--values", REPOSITORY / "tests/deploy/every-option.yaml"]
    kubectl("apply", "--dry-run=server", "-f", "-", stdin=helm("template", "every-option", CHART, *options))
    passed("the API server takes every option, under the restricted Pod Security Standard")
    files = site.folder / "every-option"
    run(site.binary, "certs", "init", "--dir", files, "--broker", "Orders.EU", "all=broker")
    for made, mounted in [("*-all.pem", "tls.crt"), ("*-all.key", "tls.key"), ("ca.pem", "ca.crt")]:
        next(files.glob(made)).rename(files / mounted)
    (files / "password-admin").write_text(secrets.token_hex())
    config = helm("template", "every-option", CHART, *options, "--show-only=templates/configmap.yaml")
    (files / "ferrymq.toml").write_text(config.partition("ferrymq.toml: |")[2])
    run(site.binary, "check", "--config", files / "ferrymq.toml", env={"POD_NAME": "broker-4"})
    passed("and so does `ferrymq check`")
    if not site.options.crds:
        print("NOT CHECKED: the objects for cert-manager and the Prometheus operator, which need --crds")
        return
    kubectl("create", "-f", site.options.crds)
    kubectl("wait", "--for=condition=Established", "crd", "--all")
    for issuer in ["", ",tls.certManager.issuerRef.kind=ClusterIssuer,tls.certManager.issuerRef.name=company"]:
        values = f"serviceMonitor.enabled=true,tls.certManager.enabled=true{issuer}"
        kubectl("apply", "--dry-run=server", "-f", "-", stdin=helm("template", "orders", CHART, "--set", values))
    passed("the API server takes the objects for cert-manager and the Prometheus operator")


def manifests(site: Site) -> None:
    """Runs the plain manifests, through what can happen to pods."""
    keys = [f"--from-literal={key}={secrets.token_hex()}" for key in ["peer-secret", "password-admin", "password-app"]]
    kubectl("create", "secret", "generic", "ferrymq", *keys)
    kubectl("apply", "-f", MANIFESTS / "ferrymq.yaml")
    site.await_ready()
    assert len({pod.spec["nodeName"] for pod in site.pods()}) == 3
    site.traffic("producer", 200)
    voters = site.voters()
    passed("three pods that start at once found a broker")

    def evict(name: str) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        site.api.call("POST", f"/api/v1/namespaces/{NAMESPACE}/pods/{name}/eviction", eviction)

    evicted = site.pods()[1]
    kubectl("wait", "--for=jsonpath={.status.disruptionsAllowed}=1", "pdb/ferrymq")
    evict("ferrymq-1")
    refused("disruption budget", evict, "ferrymq-2")
    wait_for("a new pod", lambda: site.pods()[1] is not evicted)
    site.await_ready()
    passed("only one pod at a time is evicted")

    old = site.pods()
    kubectl("delete", "pod", "--all")
    site.await_ready()
    assert [pod.process and pod.process.returncode for pod in old] == [0, 0, 0]
    assert (site.waiting(), site.voters()) == (200, voters)
    passed("all pods deleted at once exit with 0, and come back on new addresses with every message")

    kubectl("delete", "pvc", "data-ferrymq-0", "--wait=false")
    kubectl("delete", "pod", "ferrymq-0")
    site.await_ready()
    assert [name for name, id in site.voters().items() if id != voters[name]] == ["ferrymq-0"]
    first = site.pods()[0]
    first.exec("/ferrymq", "cluster", "transfer", "ferrymq-0")
    assert site.waiting() == 200
    passed("a pod on a new volume is refilled, and serves every message as master")

    first.signal(signal.SIGKILL)
    wait_for("the container to be started again", lambda: first.restarts == 1 and first.ready)
    first.restarts = 0
    site.traffic("consumer", 200)
    assert site.waiting() == 0
    passed("and the messages are consumed after kill -9 of that master")


def upgrades(site: Site) -> None:
    """Changes a release's users, and grows and shrinks it."""
    site.install()
    pods, password = site.pods(), site.password("app")
    site.traffic("producer", 50)
    site.install("--set", "auth.users.billing.groups={billing}")
    for pod in pods:
        wait_for("a reload", lambda pod=pod: "reloaded users" in pod.host.log.read_text())  # type: ignore[misc]
    site.traffic("producer", 1, user="billing")
    assert (site.pods(), site.password("app")) == (pods, password)
    passed("an upgrade adds a user without a restart, and keeps the passwords")

    helm("upgrade", "ferrymq", CHART, "--reuse-values", "--set", "replicas=5")
    wait_for("no room", lambda: "anti-affinity" in str([pod["status"] for pod in site.api.items("/api/v1/pods")]))
    for _ in range(2):
        site.kubelet.add_machine()
    for name in ["ferrymq-3", "ferrymq-4"]:
        kubectl("wait", "--for=jsonpath={.status.phase}=Running", f"pod/{name}", "--timeout=120s")
        address = f"{name}.ferrymq-nodes.{NAMESPACE}.svc.cluster.local"
        log = site.kubelet.pod(name).host.log
        wait_for("its name", lambda it=address: it in site.kubelet.network.names)  # type: ignore[misc]
        wait_for("the node", lambda it=log: "the broker exists" in it.read_text())  # type: ignore[misc]
        pods[0].exec("/ferrymq", "cluster", "add", name, f"{address}:61621")
    site.await_ready()
    assert len(site.voters()) == 5
    for name in ["ferrymq-4", "ferrymq-3"]:
        pods[0].exec("/ferrymq", "cluster", "remove", name, "--yes")
    site.install("--reuse-values", "--set", "replicas=3")
    kubectl("delete", "pvc", "data-ferrymq-3", "data-ferrymq-4")
    for removed in site.pods(count=5)[3:]:
        removed.restarts = 0
    assert (site.pods(), len(site.voters()), site.waiting()) == (pods, 3, 51)
    passed("it grows to five nodes, each on a machine of its own, and shrinks to three")


def bridges(site: Site) -> None:
    """Bridges two releases with the example values, and again over TLS with a CA each."""

    def assert_bridged(*words: Word, scheme: str) -> None:
        for sender, receiver in [("orders-ferrymq", "hub-ferrymq"), ("hub-ferrymq", "orders-ferrymq")]:
            site.traffic("producer", 20, *words, name=sender, scheme=scheme)
            site.traffic("consumer", 20, *words, name=receiver, scheme=scheme)

    for release in ["hub", "orders"]:
        site.install("--values", EXAMPLES / f"{release}.yaml", release=release)
    assert_bridged(scheme="tcp")
    passed("messages cross a bridge between two releases, both ways")
    site.clear()

    trusted = site.folder / "both.pem"
    over_tls = site.folder / "orders.yaml"
    over_tls.write_text((EXAMPLES / "orders.yaml").read_text().replace("grpc://", "grpcs://"))
    releases: list[tuple[str, list[Word]]] = [
        ("hub", [EXAMPLES / "hub.yaml", "--set=tls.clientsCaSecret=orders-tls"]),
        ("orders", [over_tls, "--set=tls.bridgesCaSecret=hub-tls"]),
    ]
    for release, _ in releases:
        certs = site.folder / f"{release}-certs"
        run(site.binary, "certs", "init", "--dir", certs, "--broker", release, f"all={release}-ferrymq.{NAMESPACE}.svc")
        files = {"tls.crt": f"{release}-all.pem", "tls.key": f"{release}-all.key", "ca.crt": "ca.pem"}
        kubectl(
            "create", "secret", "generic", f"{release}-tls", *(f"--from-file={k}={certs / v}" for k, v in files.items())
        )
        with trusted.open("a") as both:
            both.write((certs / "ca.pem").read_text())
    for release, values in releases:
        site.install(f"--set=tls.existingSecret={release}-tls", "--values", *values, release=release)
    assert_bridged("--tls-ca", trusted, scheme="ssl")
    assert len(site.ask("cluster", "members", name="hub-ferrymq")) == 3
    passed("and with TLS on the peers, the probes, the clients and the bridge")


def drill(site: Site) -> None:
    """Runs ferrymq-chaos with chaos/targets/kubectl.toml."""
    site.install()
    # Its commands need the API server, which is here, and it needs the pods' names, which the hosts' name server has.
    run("mount", "--bind", site.client.resolv_conf, "/etc/resolv.conf")
    target: list[Word] = [
        "--target",
        REPOSITORY / "chaos/targets/kubectl.toml",
        "--yes",
        "--out",
        site.folder / "drill",
    ]
    for name in ["kill-master", "kill-standby", "kill-all", "rolling-restart"]:
        words = [site.options.chaos, "run", name, *target, "--duration", "10s", "--rate", "100"]
        print(run(*words, env=os.environ | {"FERRYMQ_PASSWORD": site.password("admin")}), end="")
        passed(f"the drill {name}")


def roll(site: Site) -> None:
    """Measures the longest gap between confirms during `kubectl rollout restart`, with cached names."""
    site.install()
    gaps = []
    for _ in range(site.options.runs):
        site.kubelet.names_cached = NAMES_CACHED
        old = site.pods()
        with site.load("ledger", "--rate", site.options.rate, "--seconds", site.options.seconds) as report:
            began = time.monotonic()
            kubectl("rollout", "restart", "statefulset/ferrymq")
            site.await_ready()
            seconds = time.monotonic() - began
        assert not set(old) & set(site.pods())
        assert [pod.process and pod.process.returncode for pod in old] == [0, 0, 0]
        assert [report[count] for count in ["lost", "duplicates_unflagged", "out_of_order"]] == [0, 0, 0], report
        gaps.append(report["max_confirm_gap_ms"])
        passed(
            f"a rolling restart of {seconds:.0f} s lost none of {report['confirmed']}; longest gap {gaps[-1]:.0f} ms"
        )
        if gaps[-1] > GAP_MS_MAX:
            logged = [f"{pod.name} {line}" for pod in old for line in pod.host.log.read_text().splitlines()]
            print(
                *sorted((line for line in logged if "listening for" not in line), key=lambda it: it.split()[1]),
                sep="\n",
            )
        for pod in old:
            pod.host.log.write_text("")
    verdict = "met" if max(gaps) <= GAP_MS_MAX else "MISSED"
    print(
        f"longest gap: median {median(gaps):.0f} ms, worst {max(gaps):.0f} ms; the aim of {GAP_MS_MAX} ms is {verdict}"
    )


def memory(site: Site) -> None:
    """Fills pods that may have 256 MiB until they hold their producers, and reads the most that they took."""
    site.install("--set", "resources.limits.memory=256Mi,resources.requests.memory=256Mi")
    site.traffic("producer", 30_000, "--persistent", "false", "--messageSize", "10000")
    site.traffic("producer", 40, "--messageSize", str((8 << 20) - 1024))
    site.traffic("consumer", 30_040)
    for pod in site.pods():
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pod.pid()}/status").read_text().splitlines())
        mebibytes = int(status["VmHWM"].split()[0]) >> 10
        assert mebibytes < 256, f"{pod.name} took {mebibytes} MiB"
        passed(f"{pod.name} took at most {mebibytes} MiB of 256")


CHECKS = {check.__name__: check for check in [chart, manifests, upgrades, bridges, drill, memory, roll]}


def built(variable: str, name: str) -> Path:
    if variable not in os.environ:
        subprocess.run(["cargo", "build", "--locked", "--release", "--bin", name], cwd=REPOSITORY, check=True)
        os.environ[variable] = str(Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")) / "release" / name)
    return Path(os.environ[variable]).resolve()


def main() -> None:
    listing = "\n".join(f"  {name:10} {check.__doc__}" for name, check in CHECKS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"checks:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="*", metavar="CHECK", help="all, if none is named")
    parser.add_argument("--crds", type=Path, help="a folder with the CRDs of cert-manager and the Prometheus operator")
    parser.add_argument("--runs", type=int, default=1, help="how many rolling restarts (1)")
    parser.add_argument("--rate", default="1000", help="messages a second during them (1000)")
    parser.add_argument("--seconds", default="55", help="of load, which must outlast one (55)")
    options = parser.parse_args()
    names = options.checks or list(CHECKS)
    if unknown := set(names) - CHECKS.keys():
        parser.error(f"there is no check {unknown.pop()}")
    require_tools()
    binary = built("FERRYMQ_BIN", "ferrymq")
    options.chaos = built("FERRYMQ_CHAOS_BIN", "ferrymq-chaos") if "drill" in names else None
    if "roll" in names:
        run(REPOSITORY / "tests/clients", "6.2.7")
    rig.enter()
    with rig.network() as network:
        site = Site(network, binary, options)
        for name in names:
            CHECKS[name](site)
            site.clear()


if __name__ == "__main__":
    main()
