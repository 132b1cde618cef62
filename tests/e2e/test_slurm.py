"""`baleen launch --slurm` against a Slurm of this test's own, with four nodes on loopback."""

import contextlib
import getpass
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ODD = """a "b" 'c' $(touch pwned) %j `d`"""
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
ReturnToService=2
PartitionName=all Nodes=ALL Default=YES
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def output_of(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout


@pytest.fixture(scope="module", autouse=True)
def slurm(tmp_path_factory):
    folder, nodes = tmp_path_factory.mktemp("slurm"), [f"n{index}" for index in range(4)]
    config = CONFIG.format(
        host=socket.gethostname().split(".")[0], port=free_port(), user=getpass.getuser(), folder=folder
    )
    config += "".join(
        f"NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 Port={free_port()}\n" for node in nodes
    )
    (folder / "slurm.conf").write_text(config)
    (folder / "munge.key").write_bytes(os.urandom(64))
    files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munge = [
        "munged",
        "--foreground",
        "--force",
        *(f"--{flag}={folder}/munge.{end}" for flag, end in files.items()),
    ]
    with contextlib.ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        log = stack.enter_context((folder / "log").open("w"))
        for words in [munge, ["slurmctld", "-D"], *(["slurmd", "-D", "-N", node] for node in nodes)]:
            daemon = stack.enter_context(subprocess.Popen(words, stdout=log, stderr=log))
            stack.callback(daemon.terminate)
            wait_for((folder / "munge.socket").exists)
        wait_for(lambda: output_of("sinfo", "--noheader", "--format=%D %t") == "4 idle\n")
        yield
        subprocess.run(["scancel", "--partition=all"], check=True)
        wait_for(lambda: not output_of("squeue", "--noheader"))


class Job:
    def __init__(self, folder):
        self.logs, self.mark = folder / "logs 100%", f"MARK={folder.name}"
        self.words = [
            *(
                ROOT / "build/bin/baleen",
                "launch",
                "--slurm",
                "--model=test-model",
                "--topology=2P2D",
                "--port=0",
            ),
            *(f"--model-path={ROOT}/models/test-model", f"--log-dir={self.logs}", "--api-key=user-key"),
            *("-e", self.mark, "-e", f"ODD={ODD}"),
        ]

    def log(self):
        return (self.logs / "launch.log").read_text() if (self.logs / "launch.log").exists() else ""

    def processes(self):
        """Its servers and its router, with their variables."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if self.mark in (variables := (folder / "environ").read_text(errors="replace").split("\0")):
                    found[int(folder.name)] = variables
        return found

    def await_serving(self):
        wait_for(lambda: "startup complete" in self.log() or "baleen:" in self.log())
        assert len(self.processes()) == 5, self.log()

    def await_end(self):
        wait_for(lambda: not output_of("squeue", "--noheader") and not self.processes())
        assert not (self.logs / "admin-key").exists()


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.mark.parametrize(("tokens", "status"), [(64, 0), (3, 4)])
def test_a_job_exits_as_its_gate_does(job, tokens, status):
    gate = ["--benchmark=niah", "--json", "--benchmark-args", f"--words 2000 --max-tokens {tokens}"]
    outcome = subprocess.run([*job.words, *gate], capture_output=True, text=True)
    assert outcome.returncode == status, outcome.stderr
    assert json.loads(outcome.stdout)["passed"] == (status == 0)
    assert "Stopped" in (job.logs / "decode-0-node-1.log").read_text()
    job.await_end()


def test_a_cancelled_job_leaves_nothing_and_no_secret_is_in_sight(job):
    number = output_of(*job.words).strip()
    job.await_serving()
    assert set(output_of("squeue", "--noheader", "--steps", "--format=%N").split()) == {
        "n0",
        "n1",
        "n2",
        "n3",
    }
    in_sight = output_of("ps", "-eww", "-o", "args") + output_of("scontrol", "show", "job", number)
    in_sight += "".join(path.read_text() for path in job.logs.iterdir() if path.name != "admin-key")
    for variables in job.processes().values():
        assert f"ODD={ODD}" in variables
        secrets = re.findall(r"^BALEEN_\w+_(?:KEY|SECRET)=(.+)", "\n".join(variables), re.MULTILINE)
        assert len(secrets) >= 2
        assert not any(secret in in_sight for secret in secrets)
    subprocess.run(["scancel", number], check=True)
    job.await_end()


def test_a_job_whose_server_dies_leaves_nothing(job):
    with subprocess.Popen([*job.words, "--wait"], stderr=subprocess.DEVNULL) as launch:
        job.await_serving()
        os.kill(max(job.processes()), signal.SIGKILL)
        assert launch.wait(120) == 1
    job.await_end()


def test_a_signal_cancels_the_job_that_is_waited_for(job):
    with subprocess.Popen([*job.words, "--wait"], stderr=subprocess.PIPE, text=True) as launch:
        job.await_serving()
        launch.terminate()
        assert "was cancelled" in launch.communicate(timeout=120)[1]
    job.await_end()
