"""Makes a virtual environment with pip in it, for `make install`: `python3 make_venv.py DIR`.

Debian and Ubuntu ship Python without ensurepip, and adding it takes root. There, pip's own wheel
is fetched and made to install itself.
"""

import hashlib
import importlib.util
import subprocess
import sys
import tempfile
import urllib.request
import venv
from pathlib import Path

OLDEST_PYTHON = (3, 11)
PIP_WHEEL = (
    "https://files.pythonhosted.org/packages/81/58/"
    "267b69da183283de67d6f1567dca30b7725f556a5a96451a096e426097e4/pip-26.3.1-py3-none-any.whl"
)
PIP_SHA256 = "5a08f47025d7d2502ca1434017098ba9ad26ab253cbfde8065aa4accc0d22afb"


def has_pip(python: Path) -> bool:
    check = [python, "-m", "pip", "--version"]
    return python.exists() and subprocess.run(check, capture_output=True).returncode == 0


def install_pip_from_its_wheel(python: Path) -> None:
    try:
        with urllib.request.urlopen(PIP_WHEEL, timeout=60) as response:
            content = response.read()
    except OSError as error:
        sys.exit(
            f"This Python has no ensurepip, and pip could not be fetched ({error}). "
            "Check the network, or install your system's python3-venv package."
        )
    if hashlib.sha256(content).hexdigest() != PIP_SHA256:
        sys.exit(f"{PIP_WHEEL} does not have the expected checksum.")
    with tempfile.TemporaryDirectory() as directory:
        wheel = Path(directory, Path(PIP_WHEEL).name)
        wheel.write_bytes(content)
        subprocess.run([python, wheel / "pip", "install", "-q", "--no-index", wheel], check=True)


def main(directory: Path) -> None:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(
            f"Moorage needs Python 3.11 or later, and {sys.executable} is older. "
            "Name another, as in: make PYTHON=python3.12"
        )
    python = directory / "bin/python"
    if has_pip(python):
        return
    venv.create(directory, symlinks=True, with_pip=bool(importlib.util.find_spec("ensurepip")))
    if not has_pip(python):
        install_pip_from_its_wheel(python)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
