"""baleen serves once it is installed, with nothing of the checkout at hand."""

import os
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
    shutil.unpack_archive(archive, tmp_path / "unpacked")
    check_installed(next((tmp_path / "unpacked").iterdir()), start, report)


def test_an_install_from_a_clone(tmp_path, start, report):
    clone = tmp_path / "clone"
    subprocess.run(["git", "clone", "--quiet", ROOT.as_uri(), clone], check=True)
    environment = {"BALEEN_ENV": str(ROOT / "build/env"), **os.environ}
    subprocess.run([clone / "run", "--version"], check=True, env=environment)
    subprocess.run(["cmake", "--install", clone / "build", "--prefix", tmp_path / "prefix"], check=True)
    shutil.rmtree(clone)
    check_installed(tmp_path / "prefix", start, report)
