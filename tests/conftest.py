"""Starts the built binary for the tests that drive it with outside tools."""

import contextlib
import json
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BINARY = ROOT / "build/bin/baleen"
# The first run downloads the default model.
START_SECONDS = 3600


@dataclass
class Running:
    process: subprocess.Popen
    url: str


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """start("serve", ...) returns once it serves. Unless it was killed, it must end in good order."""

    @contextlib.contextmanager
    def running(words, options):
        log = tmp_path_factory.mktemp("server") / "log"
        with (
            log.open("w") as output,
            subprocess.Popen(words, stdout=output, stderr=output, **options) as process,
        ):
            try:
                deadline = time.monotonic() + START_SECONDS
                while "Application startup complete." not in log.read_text():
                    assert process.poll() is None, log.read_text()
                    assert time.monotonic() < deadline, log.read_text()
                    time.sleep(0.1)
                yield Running(process, re.search(r"http://127\.0\.0\.1:\d+", log.read_text()).group())
                process.terminate()
                assert process.wait(60) in (0, -9), log.read_text()
            finally:
                process.kill()

    with contextlib.ExitStack() as stack:
        yield lambda *words, program=BINARY, **options: stack.enter_context(
            running([program, *words, "--port=0"], {"cwd": ROOT, **options})
        )


@pytest.fixture(scope="session")
def report():
    """What a command prints with --json."""
    return lambda *words: json.loads(subprocess.check_output([BINARY, *words, "--json"]))


@pytest.fixture(autouse=True)
def no_proxy_for_loopback(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
