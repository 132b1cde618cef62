"""baleen serves once it is installed, with nothing of the checkout at hand."""

import os
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def check_installed(prefix, start, report):
    moved = prefix.rename(prefix.with_name("moved here"))
    words = [
        "serve",
        moved / "share/baleen/test-model",
        "--device=cpu",
        "--threads=1",
        "--disaggregation-bootstrap-port=0",
    ]
    bare = {"program": moved / "bin/baleen", "cwd": "/", "env": {}}
    prefill, decode = (
        start(*words, f"--disaggregation-mode={role}", **bare) for role in ("prefill", "decode")
    )
    router = start("route", "--prefill", prefill.url, "--decode", decode.url, **bare)
    assert report("eval", "niah", "--words=2000", f"--base-url={router.url}")["passed"]
    mapped = Path(f"/proc/{decode.process.pid}/maps").read_text()
    assert f"{moved}/lib/baleen/ucx/" in mapped
    assert str(ROOT) not in mapped
    assert (moved / "share/doc/baleen/LICENSE").exists()
    assert "ucx " in (moved / "share/doc/baleen/licences/index.txt").read_text()


def test_the_archive(tmp_path, start, report):
    subprocess.run(["cpack", "--config", ROOT / "build/CPackConfig.cmake", "-B", tmp_path], check=True)
    (archive,) = tmp_path.glob("*.tar.gz")
    shutil.unpack_archive(archive, tmp_path / "unpacked", filter="tar")
    check_installed(next((tmp_path / "unpacked").iterdir()), start, report)


def test_an_install_from_a_clone_by_the_steps_of_the_dockerfile(tmp_path, start, report):
    clone = tmp_path / "clone"
    subprocess.run(["git", "clone", "--quiet", ROOT.as_uri(), clone], check=True)
    (clone / "build").mkdir()
    for folder in ("env", "env-xgrammar-0.2.8"):
        (clone / "build" / folder).symlink_to(ROOT / "build" / folder)
    steps = re.findall(r"^RUN (?!apt-get)(.*)", (clone / "Dockerfile").read_text(), re.MULTILINE)
    assert len(steps) == 3
    for step in steps:
        command = step.replace("/opt/baleen", str(tmp_path / "prefix"))
        subprocess.run(command, shell=True, check=True, cwd=clone, env={**os.environ, "BALEEN_CUDA": "OFF"})
    shutil.rmtree(clone)
    check_installed(tmp_path / "prefix", start, report)
