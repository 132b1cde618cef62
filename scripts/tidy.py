"""Runs clang-tidy on every file of a finished build, but those unchanged since they passed."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SETTINGS = [ROOT / ".clang-tidy", ROOT / "environment.yml", Path(__file__)]
# clang's CUDA prelude includes these. CUDA 13 dropped the first, and the second comes with cuRAND.
ABSENT_HEADERS = ["texture_fetch_functions.h", "curand_mtgp32_kernel.h"]


@dataclass(frozen=True)
class Unit:
    source: Path
    command: str
    inputs: list[Path]

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.command.encode())
        for path in [*SETTINGS, self.source, *self.inputs]:
            digest.update(path.read_bytes())
        return digest.hexdigest()


def project_inputs(build: Path) -> dict[Path, list[Path]]:
    """For each object file, the project's own files that it was made from."""
    listing = subprocess.run(["ninja", "-C", build, "-t", "deps"], check=True, capture_output=True, text=True)
    inputs = {}
    for entry in listing.stdout.strip().split("\n\n"):
        target, *lines = entry.splitlines()
        paths = (os.path.normpath(build / line.strip()) for line in lines)
        own = sorted({Path(path) for path in paths if path.startswith((f"{ROOT}/src/", f"{ROOT}/tests/"))})
        inputs[build / target.split(": #deps")[0]] = own
    return inputs


def units_of(build: Path) -> list[Unit]:
    inputs = project_inputs(build)
    entries = json.loads((build / "compile_commands.json").read_text())
    own = [e for e in entries if "/xgrammar.dir/" not in e["output"]]
    return [Unit(Path(e["file"]), e["command"], inputs[build / e["output"]]) for e in own]


def clang_options(unit: Unit, build: Path) -> list[str]:
    """nvcc's command line is not clang's, so a CUDA file gets one of its own."""
    words = shlex.split(unit.command)
    cuda = Path(words[0]).resolve().parent.parent
    kept = [word for word in words if word.startswith(("-I", "-D"))]
    kept += [f"-isystem{path}" for flag, path in pairwise(words) if flag == "-isystem"]
    return [
        "--",
        "-xcuda",
        "-std=c++20",
        f"--cuda-path={cuda}",
        "--cuda-gpu-arch=sm_90a",
        "-nocudalib",
        "--cuda-host-only",
        "-Wno-unknown-cuda-version",
        f"-idirafter{build}/tidy",
        *kept,
    ]


def passes(unit: Unit, build: Path) -> bool:
    stamp = build / "tidy" / unit.fingerprint()
    if stamp.exists():
        return True
    options = (
        clang_options(unit, build)
        if unit.source.suffix == ".cu"
        else ["-p", str(build), "--extra-arg=-Wno-error"]
    )
    result = subprocess.run(
        ["clang-tidy", "--quiet", unit.source, *options], check=False, capture_output=True, text=True
    )
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    (build / "tidy").mkdir(exist_ok=True)
    for name in ABSENT_HEADERS:
        (build / "tidy" / name).touch()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: passes(unit, build), units_of(build)))
    print(f"clang-tidy: {results.count(False)} of {len(results)} files have findings")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
