"""Install this checkout into .venv with its locked dependencies, then run a dosewarden command or the tests.

python deploy/bootstrap.py demo
python deploy/bootstrap.py --test [PYTEST OPTIONS]
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extra: str) -> None:
    lock = ROOT / "requirements.lock"
    wanted = hashlib.sha256(lock.read_bytes() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    done = ENVIRONMENT / f"installed{extra}-{wanted[:16]}"
    if done.exists():
        return
    print(f"Installing into {ENVIRONMENT} ...", flush=True)
    venv.create(ENVIRONMENT, with_pip=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.call([*pip, "--constraint", lock, "--editable", f"{ROOT}{extra}"]):
        sys.exit("The installation failed: see pip's message above.")
    done.touch()


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("dosewarden needs Python 3.11 or later.")
    install("[test]" if "--test" in arguments else "")
    if "--install-only" in arguments:
        return 0
    if "--test" not in arguments:
        return subprocess.call([PYTHON, "-m", "monitor", *arguments])
    arguments.remove("--test")
    pytest = [PYTHON, "-m", "pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]
    return subprocess.call([*pytest, *arguments], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
