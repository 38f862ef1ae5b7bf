"""Put `uv` at the given path. The last resort needs neither pip nor venv, which some Pythons lack."""

import hashlib
import io
import json
import platform
import shutil
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
import zipfile
from pathlib import Path


def from_path() -> bytes | None:
    found = shutil.which("uv")
    return Path(found).read_bytes() if found and Path(found).stat().st_size > 1_000_000 else None


def from_pip() -> bytes | None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, "uv"]
        failed = subprocess.run(command, capture_output=True, check=False).returncode
        return None if failed else Path(folder, "bin", "uv").read_bytes()


def from_wheel() -> bytes:
    system = "macosx" if sys.platform == "darwin" else "manylinux"
    accept = {"Accept": "application/vnd.pypi.simple.v1+json"}
    with urllib.request.urlopen(
        urllib.request.Request("https://pypi.org/simple/uv/", headers=accept)
    ) as page:
        index, files = page.url, json.load(page)["files"]
    wheel = [
        file
        for file in files
        if system in file["filename"] and platform.machine() in file["filename"] and not file.get("yanked")
    ][-1]
    with urllib.request.urlopen(urllib.parse.urljoin(index, wheel["url"])) as download:
        content = download.read()
    if hashlib.sha256(content).hexdigest() != wheel["hashes"]["sha256"]:
        sys.exit(f"{wheel['filename']} does not match its published hash. Try again.")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return archive.read(next(name for name in archive.namelist() if name.endswith("/scripts/uv")))


if __name__ == "__main__":
    target = Path(sys.argv[1])
    program = from_path() or from_pip() or from_wheel()
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(program)
    target.chmod(0o755)
