"""A Celery worker and its caller: tasks, results, retries, countdowns and remote control."""

import subprocess
import sys
from pathlib import Path

from drivers.common import AMQP_PORT, HOST, PASSWORD, PATIENCE, USER, eventually, unique


def test_celery_works_unchanged(monkeypatch):
    monkeypatch.setenv("CELERY_URL", f"amqp://{USER}:{PASSWORD}@{HOST}:{AMQP_PORT}//")
    monkeypatch.setenv("CELERY_QUEUE", unique())
    from celery_app import add, app, flaky

    distant = add.apply_async((0, 0), countdown=3600)
    early = add.delay(1, 2)
    command = [sys.executable, "-m", "celery", "-A", "celery_app", "worker", "--concurrency=1", "--task-events"]
    with subprocess.Popen(command, cwd=Path(__file__).parent) as worker:
        try:
            # With a prefetch of 1 this comes only if the worker can make room beside the distant task.
            assert early.get(4 * PATIENCE) == 3
            assert (add.s(1, 1) | add.s(3))().get(PATIENCE) == 5
            assert flaky.delay().get(PATIENCE) == 2
            eventually(lambda: len(app.control.ping(limit=1)), 1)
            [scheduled] = app.control.inspect(limit=1, timeout=PATIENCE).scheduled().values()
            assert [task["request"]["id"] for task in scheduled] == [distant.id]
        finally:
            worker.terminate()
    assert worker.returncode == 0
    assert app.control.purge() == 1
