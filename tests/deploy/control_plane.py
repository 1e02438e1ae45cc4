"""Kubernetes' own etcd, API server, controllers, scheduler and kube-proxy, on the loopback of a rig."""

import base64
import http.client
import json
import os
import secrets
import shutil
import ssl
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import rig
from rig import Word, run, wait_for

TOOLS = ["helm", "kubectl", "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"]
PORT = 6443
# The API server closes a connection that has been idle for 90.
IDLE_SECONDS = 30
SERVICES = "198.51.100.0/24"
CONTROLLERS = [
    "statefulset",
    "endpointslice",
    "disruption",
    "garbagecollector",
    "serviceaccount",
    "persistentvolume-binder",
    "pvc-protection",
]

Object = dict[str, Any]


def require_tools() -> None:
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        sys.exit(
            f"{', '.join(missing)} must be on PATH; conda-forge has them in kubernetes-helm, kubernetes-client, "
            "kubernetes-server and etcd"
        )


class ControlPlane:
    """From its start on, `kubectl` and `helm` in this process's children talk to it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.token, self.connections = folder, secrets.token_hex(), threading.local()
        certs, key, tokens, config = (folder / name for name in ["api", "accounts.key", "tokens.csv", "kubeconfig"])
        run("openssl", "genrsa", "-out", key, "2048")
        tokens.write_text(f"{self.token},admin,1,system:masters\n")
        self.start("etcd", f"--data-dir={folder}/etcd", "--unsafe-no-fsync", "--log-level=error")
        self.start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            f"--advertise-address={rig.HUB}",
            f"--secure-port={PORT}",
            f"--cert-dir={certs}",
            f"--token-auth-file={tokens}",
            f"--service-cluster-ip-range={SERVICES}",
            "--service-account-issuer=rig",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            # No controller watches the machines, so none would lift that taint.
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        self.ca = certs / "apiserver.crt"
        cluster = {"server": f"https://127.0.0.1:{PORT}", "certificate-authority": str(self.ca)}
        kubeconfig = {
            "clusters": [{"name": "rig", "cluster": cluster}],
            "users": [{"name": "rig", "user": {"token": self.token}}],
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}],
            "current-context": "rig",
        }
        config.touch(0o600)
        config.write_text(json.dumps(kubeconfig))
        os.environ |= {"KUBECONFIG": str(config), "KUBECACHEDIR": str(folder / "kubectl-cache")}
        wait_for("the API server", self._is_ready, 300)
        alone = [f"--kubeconfig={config}", "--leader-elect=false", "--secure-port=0"]
        self.start("kube-controller-manager", *alone, f"--controllers={','.join(CONTROLLERS)}")
        self.start("kube-scheduler", *alone)

    def start(self, program: str, *words: Word) -> None:
        with (self.folder / f"{program}.out").open("wb") as log:
            subprocess.Popen([program, *words], stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def route_services(self, machine: str) -> None:
        """Makes this process's namespace the router through which hosts reach a Service's address."""
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        run("ip", "route", "add", SERVICES, "dev", rig.BRIDGE)
        self.start(
            "kube-proxy",
            f"--kubeconfig={os.environ['KUBECONFIG']}",
            f"--hostname-override={machine}",
            "--proxy-mode=nftables",
            "--masquerade-all",
            # These would reach beyond the namespace.
            "--conntrack-max-per-core=0",
            "--oom-score-adj=0",
        )

    def _is_ready(self) -> bool:
        try:
            return self._request("GET", "/readyz", None)[0] == 200
        except OSError:
            return False

    def _request(self, method: str, path: str, body: Object | None) -> tuple[int, bytes]:
        connection, until = vars(self.connections).pop("kept", (None, 0))
        if time.monotonic() > until:
            context = ssl.create_default_context(cafile=self.ca)
            connection = http.client.HTTPSConnection("127.0.0.1", PORT, context=context)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        connection.request(method, path, body and json.dumps(body), headers)
        response = connection.getresponse()
        answer = response.status, response.read()
        self.connections.kept = connection, time.monotonic() + IDLE_SECONDS
        return answer

    def call(self, method: str, path: str, body: Object | None = None) -> Object:
        """Empty if the object is gone, or is no longer the one that the body means."""
        status, text = self._request(method, path, body)
        if status in (404, 409):
            return {}
        if status >= 300:
            raise RuntimeError(f"{method} {path}: {status} {text.decode()}")
        return json.loads(text)

    def items(self, path: str) -> list[Object]:
        return self.call("GET", path)["items"]

    def secret(self, namespace: str, name: str) -> dict[str, bytes]:
        data = self.call("GET", f"/api/v1/namespaces/{namespace}/secrets/{name}")["data"]
        return {key: base64.b64decode(value) for key, value in data.items()}
