"""The Java load driver on a host of the rig, with TLS and a login."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rig import REPOSITORY, Host, run, wait_for

LOAD = REPOSITORY / "tests/load/run"
FAULTS = ("lost", "refused", "duplicates_unflagged", "out_of_order", "corrupt", "foreign")


def fetch() -> None:
    """Call it while there is still a network."""
    run(REPOSITORY / "tests/clients", "6.2.7")


class JavaClient:
    def __init__(self, host: Host, url: str, ca: Path, user: str, password: str) -> None:
        self.host = host
        self.url = f"{url}?jms.checkForDuplicates=false&jms.userName={user}&jms.password={password}"
        store = host.log.with_name("trust.p12")
        run("keytool", "-importcert", "-noprompt", "-file", ca, "-keystore", store, "-storepass", "changeit")
        trust = f"-Djavax.net.ssl.trustStore={store} -Djavax.net.ssl.trustStorePassword=changeit"
        self.environment = {**os.environ, "JAVA_TOOL_OPTIONS": trust}

    def fill(self, count: int) -> None:
        assert self._finish(self._start("fill", str(count), "--producers", "2"))["confirmed"] == count

    def drain(self, count: int) -> None:
        assert self._finish(self._start("drain", str(count), "--producers", "2"))["received"] == count

    @contextmanager
    def ledger(self, what: str, seconds: int) -> Iterator[None]:
        """Sends and receives while the block runs, and then accounts for every message."""
        driver = self._start("ledger", "--rate", "200", "--warmup", "3", "--seconds", str(seconds))
        wait_for("the load to start", lambda: "measuring" in self.host.log.read_text() or driver.poll() is not None)
        began = time.monotonic()
        yield
        assert time.monotonic() - began < seconds, f"{what} outlasted the load; give a larger --seconds"
        report = self._finish(driver)
        print(f"ok: {what}: {report['confirmed']} confirmed, none lost, gap {report['max_confirm_gap_ms']:.0f} ms")

    def _start(self, *words: str) -> subprocess.Popen[bytes]:
        command = self.host.command(LOAD, *words, "--url", self.url)
        with self.host.log.open("wb") as log:
            return subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE, stderr=log)

    def _finish(self, driver: subprocess.Popen[bytes]) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(driver.communicate()[0])
        assert report["ok"] and not any(report.get(fault) for fault in FAULTS), report
        return report
