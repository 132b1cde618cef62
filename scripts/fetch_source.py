"""Unpacks a source release from the package index that pip is set to use.

    fetch_source.py NAME VERSION SHA256 FOLDER

pip itself would first run the package's build system, and fetch all that this needs.
"""

import hashlib
import io
import re
import shutil
import subprocess
import sys
import tarfile
import urllib.parse
import urllib.request
from pathlib import Path


def pip(*words: str) -> str:
    return subprocess.run(
        [sys.executable, "-m", "pip", *words], check=True, capture_output=True, text=True
    ).stdout


def index_url() -> str:
    """The one in effect, which pip's help gives as that option's default."""
    found = re.search(r"--index-url <url>.*?\(default(.*?)\)", pip("download", "--help"), re.DOTALL)
    if found is None:
        sys.exit("error: pip does not say which package index it uses")
    return "".join(found[1].split())


def read(url: str) -> tuple[str, bytes]:
    with urllib.request.urlopen(url, timeout=120) as response:
        return response.url, response.read()


def main(name: str, version: str, sha256: str, folder: str) -> None:
    release = f"{name}-{version}"
    page, listing = read(f"{index_url().rstrip('/')}/{name}/")
    link = re.search(rf'href="([^"#]*{re.escape(release)}\.tar\.gz)', listing.decode())
    if link is None:
        sys.exit(f"error: {page} does not list {release}.tar.gz")
    _, archive = read(urllib.parse.urljoin(page, link[1]))
    if hashlib.sha256(archive).hexdigest() != sha256:
        sys.exit(f"error: {release}.tar.gz does not have the expected checksum")
    staging = Path(f"{folder}.part")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(staging, filter="data")
    (staging / release).rename(folder)
    shutil.rmtree(staging)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(f"error: could not fetch {sys.argv[1]}: {error}")
