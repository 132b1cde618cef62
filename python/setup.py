"""Adds the compiled library, which the checkout around this folder builds with its own toolchain."""

import subprocess
from pathlib import Path

from setuptools import setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parents[1]


class BuildLibrary(build_py):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        subprocess.run(
            [ROOT / "scripts/install_torch_library.sh", Path(self.build_lib).resolve()], check=True
        )


class AnyPython(bdist_wheel):  # type: ignore[misc]
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", "linux_x86_64"


setup(cmdclass={"build_py": BuildLibrary, "bdist_wheel": AnyPython})
