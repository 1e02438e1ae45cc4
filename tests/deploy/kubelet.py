"""Stands in for the kubelets, the volume provisioner and the cluster's DNS, as far as the chart uses them.

A pod is a host of the rig, at a new address each time. Its container is the pod's own command and environment, as
process 1 and as the pod's user, on a read-only root with the binary, its libraries and the pod's volumes. The memory
limit is a file in that root, which no kernel enforces.
"""

import http.client
import os
import shutil
import signal
import ssl
import subprocess
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import rig
from control_plane import ControlPlane, Object
from rig import Word

DOMAIN = "svc.cluster.local"
TICK = 0.25
STORAGE_CLASS = "folders"


def in_background(work: Callable[[], None]) -> None:
    def guarded() -> None:
        try:
            work()
        except Exception:
            traceback.print_exc()
            os._exit(1)

    threading.Thread(target=guarded, daemon=True).start()


def quantity(text: str) -> int:
    return int(text[:-2]) << {"Mi": 20, "Gi": 30}[text[-2:]]


class Pod:
    def __init__(self, kubelet: "Kubelet", manifest: Object) -> None:
        self.kubelet, self.api, self.spec = kubelet, kubelet.api, manifest["spec"]
        self.name, self.namespace, self.uid = (manifest["metadata"][key] for key in ["name", "namespace", "uid"])
        self.path = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"
        (self.container,) = self.spec["containers"]
        self.ids = self.spec["securityContext"]
        self.host = kubelet.network.host(self.name, [f"{self.namespace}.{DOMAIN}", DOMAIN, "cluster.local"])
        self.root = kubelet.network.folder / self.uid
        self.projected: dict[str, dict[str, bytes]] = {}
        self.process: subprocess.Popen[bytes] | None = None
        self.ready, self.restarts = False, 0
        # When the container's time is up, once the pod has been deleted.
        self.deadline: float | None = None

    def live(self) -> None:
        self.host.run("ip", "route", "add", "default", "via", rig.HUB)
        self._furnish()
        while self.deadline is None:
            self.process = self.host.start(*self._confined(*self.container["command"], *self.container["args"]))
            self._report("Running", False)
            self._watch(self.process)
            if self.deadline is None:
                self._report("Running", False)
                self.restarts += 1
                time.sleep(1)
        self._stop()
        self.host.remove()
        self._report("Succeeded", False)
        self.api.call("DELETE", self.path, {"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}})

    def exec(self, *words: Word) -> str:
        return self.host.run(*self._confined(*words))

    def pid(self) -> int:
        assert self.process
        return int(Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()[0])

    def signal(self, number: int) -> None:
        with suppress(IndexError, FileNotFoundError, ProcessLookupError):
            os.kill(self.pid(), number)

    def _confined(self, *words: Word) -> list[Word]:
        fields = {"metadata.name": self.name}
        env = [
            f"{it['name']}={it['value'] if 'value' in it else fields[it['valueFrom']['fieldRef']['fieldPath']]}"
            for it in self.container["env"]
        ]
        ids = [f"--setuid={self.ids['runAsUser']}", f"--setgid={self.ids['runAsGroup']}"]
        unshare = [str(shutil.which("unshare")), "--pid", "--fork", "--mount-proc", f"--root={self.root}", *ids]
        return ["setpriv", "--no-new-privs", "env", "-i", *env, *unshare, *words]

    def _furnish(self) -> None:
        for folder in ["proc", "etc", "sys/fs/cgroup"]:
            (self.root / folder).mkdir(parents=True)
        (self.root / "sys/fs/cgroup/memory.max").write_text(
            str(quantity(self.container["resources"]["limits"]["memory"]))
        )
        own = f"{self.name}.{self.spec['subdomain']}.{self.namespace}.{DOMAIN}"
        (self.root / "etc/hosts").write_text(f"127.0.0.1 localhost\n{self.host.address} {own} {self.name}\n")
        (self.root / "etc/resolv.conf").write_text(f"{self.host.resolv_conf.read_text()}options ndots:5\n")
        mounts = [(self.root, "/", True), *((file, place, True) for place, file in self.kubelet.image.items())]
        volumes = {volume["name"]: volume for volume in self.spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            volume = volumes[mount["name"]]
            if claim := volume.get("persistentVolumeClaim"):
                claims = f"/api/v1/namespaces/{self.namespace}/persistentvolumeclaims"
                source = (
                    self.kubelet.network.folder
                    / self.api.call("GET", f"{claims}/{claim['claimName']}")["spec"]["volumeName"]
                )
                os.chown(source, 0, self.ids["fsGroup"])
                source.chmod(0o2775)
            else:
                source = self._project(volume)
            mounts.append((source, mount["mountPath"], mount.get("readOnly", False)))
        for source, place, read_only in mounts:
            target = self.root / place.lstrip("/")
            (target if source.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
            if source.is_file():
                target.touch()
            self.host.mount(source, target, read_only)

    def _project(self, volume: Object) -> Path:
        """Brings a projected volume up to date as a kubelet does: by swapping one link."""
        folder, files = Path(f"{self.root}-{volume['name']}"), dict[str, bytes]()
        for source in volume["projected"]["sources"]:
            if wanted := source.get("configMap"):
                texts = self.api.call("GET", f"/api/v1/namespaces/{self.namespace}/configmaps/{wanted['name']}")
                data = {key: text.encode() for key, text in texts["data"].items()}
            else:
                wanted = source["secret"]
                data = self.api.secret(self.namespace, wanted["name"])
            files |= {item["path"]: data[item["key"]] for item in wanted["items"]} if "items" in wanted else data
        if files != self.projected.get(volume["name"]):
            self.projected[volume["name"]] = files
            version = folder / f"..{time.time_ns()}"
            version.mkdir(parents=True)
            for name, content in files.items():
                (version / name).write_bytes(content)
                (version / name).chmod(volume["projected"]["defaultMode"])
                os.chown(version / name, 0, self.ids["fsGroup"])
            (folder / "..next").symlink_to(version.name)
            (folder / "..next").replace(folder / "..data")
            for name in files.keys() - os.listdir(folder):
                (folder / name).symlink_to(f"..data/{name}")
        return folder

    def _watch(self, process: subprocess.Popen[bytes]) -> None:
        """Probes the container until it ends or the pod is deleted."""
        due, failures = dict.fromkeys(["readinessProbe", "livenessProbe"], 0.0), dict[str, int]()
        while process.poll() is None and self.deadline is None:
            for kind in [kind for kind, at in due.items() if at < time.monotonic()]:
                probe = self.container[kind]
                due[kind] = time.monotonic() + probe["periodSeconds"]
                failures[kind] = 0 if self._passes(probe) else failures.get(kind, 0) + 1
                has_failed = failures[kind] >= probe["failureThreshold"]
                if kind == "readinessProbe" and (has_failed if self.ready else not failures[kind]):
                    self._report("Running", not self.ready)
                elif kind == "livenessProbe" and has_failed:
                    self.signal(signal.SIGKILL)
                elif kind == "livenessProbe":
                    # An uninstall takes the sources away before the pods.
                    with suppress(KeyError):
                        for volume in self.spec["volumes"]:
                            if "projected" in volume:
                                self._project(volume)
            time.sleep(TICK)

    def _passes(self, probe: Object) -> bool:
        get = probe["httpGet"]
        port = next(port["containerPort"] for port in self.container["ports"] if port["name"] == get["port"])
        connection = http.client.HTTPConnection(self.host.address, port, probe["timeoutSeconds"])
        if get["scheme"] == "HTTPS":
            # A kubelet checks no certificate.
            unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
            connection = http.client.HTTPSConnection(
                self.host.address, port, timeout=connection.timeout, context=unchecked
            )
        try:
            connection.request("GET", get["path"])
            return 200 <= connection.getresponse().status < 400
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    def _stop(self) -> None:
        if not self.process or self.process.poll() is not None:
            return
        assert self.deadline is not None
        time.sleep(
            max(0, min(self.container["lifecycle"]["preStop"]["sleep"]["seconds"], self.deadline - time.monotonic()))
        )
        self.signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(max(2, self.deadline - time.monotonic()))
        self.signal(signal.SIGKILL)
        self.process.wait()

    def _report(self, phase: str, ready: bool) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": now}
        status = {
            "phase": phase,
            "podIP": self.host.address,
            "podIPs": [{"ip": self.host.address}],
            "conditions": [condition],
        }
        self.api.call("PATCH", f"{self.path}/status", {"metadata": {"uid": self.uid}, "status": status})
        self.ready = ready


class Kubelet:
    def __init__(self, api: ControlPlane, network: rig.Network, binary: Path) -> None:
        self.api, self.network = api, network
        linked = subprocess.run(["ldd", binary], capture_output=True, text=True, check=False).stdout.split()
        self.image = {"/ferrymq": binary} | {word: Path(word) for word in linked if word.startswith("/")}
        # By uid: every pod that there has been.
        self.pods: dict[str, Pod] = {}
        self.machines = 0
        # For how many seconds the name server goes on giving an address that has changed, as a cache does.
        self.names_cached = 0.0
        self._true_at: dict[str, float] = {}
        default = {"name": STORAGE_CLASS, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
        api.call(
            "POST", "/apis/storage.k8s.io/v1/storageclasses", {"metadata": default, "provisioner": "rig.test/folders"}
        )
        in_background(self._run)

    def add_machine(self) -> str:
        self.machines += 1
        name = f"machine-{self.machines}"
        addresses = [{"type": "InternalIP", "address": rig.HUB}]
        status = {"allocatable": {"cpu": "64", "memory": "256Gi", "pods": "110"}, "addresses": addresses}
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
        self.api.call("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})
        return name

    def pod(self, name: str) -> Pod:
        """The latest of that name."""
        return [pod for pod in list(self.pods.values()) if pod.name == name][-1]

    def _run(self) -> None:
        while True:
            self._provision()
            self._run_pods()
            self._publish_names()
            time.sleep(TICK)

    def _provision(self) -> None:
        for claim in self.api.items("/api/v1/persistentvolumeclaims"):
            reference = {key: claim["metadata"][key] for key in ["name", "namespace", "uid"]}
            folder = self.network.folder / f"pvc-{reference['uid']}"
            if not folder.exists():
                (folder / "lost+found").mkdir(0o700, parents=True)
                spec = {
                    "claimRef": reference,
                    "storageClassName": STORAGE_CLASS,
                    "accessModes": claim["spec"]["accessModes"],
                    "capacity": claim["spec"]["resources"]["requests"],
                    "hostPath": {"path": str(folder)},
                }
                self.api.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": folder.name}, "spec": spec})

    def _run_pods(self) -> None:
        listed = {it["metadata"]["uid"]: it for it in self.api.items("/api/v1/pods") if "nodeName" in it["spec"]}
        for uid, manifest in listed.items():
            if uid not in self.pods:
                self.pods[uid] = Pod(self, manifest)
                in_background(self.pods[uid].live)
        for uid, pod in self.pods.items():
            grace = listed[uid]["metadata"].get("deletionGracePeriodSeconds") if uid in listed else 0
            if grace is not None and pod.deadline is None:
                pod.deadline = time.monotonic() + grace

    def _publish_names(self) -> None:
        names, now = {}, time.monotonic()
        for service in self.api.items("/api/v1/services"):
            if (address := service["spec"]["clusterIP"]) != "None":
                names["{name}.{namespace}.".format(**service["metadata"]) + DOMAIN] = [address]
        for part in self.api.items("/apis/discovery.k8s.io/v1/endpointslices"):
            parent = f"{part['metadata']['labels']['kubernetes.io/service-name']}.{part['metadata']['namespace']}"
            for endpoint in part["endpoints"] or []:
                if "hostname" in endpoint and endpoint["conditions"]["ready"]:
                    names[f"{endpoint['hostname']}.{parent}.{DOMAIN}"] = endpoint["addresses"]
        for name, cached in self.network.names.items():
            if names.get(name) == cached:
                self._true_at[name] = now
            elif now < self._true_at.get(name, 0) + self.names_cached:
                names[name] = cached
        self.network.names = names
