"""Find the database programs that the tests run, installing conda-forge's builds into the user's cache."""

import asyncio
import fcntl
import os
import shutil
from pathlib import Path

import rattler
from rattler.exceptions import SolverError

PACKAGES = {
    "8.4": ["mysql-server 8.4.*", "mysql-client 8.4.*"],
    "9": ["mysql-server 9.*", "mysql-client 9.*"],
    "5.7": ["mysql 5.7.*"],
}


class Unavailable(Exception):
    """This machine cannot have that program."""


def cache_folder(name: str) -> Path:
    """A folder that outlives the run, outside the repository."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cdckit-dev" / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def search_path(flavor: str) -> str:
    """Where to look for the programs of "8.4", "9", "5.7" or "mariadb"."""
    if flavor != "mariadb":
        return str(install(f"mysql-{flavor}", PACKAGES[flavor]) / "bin")
    # Debian keeps the server in sbin, which is not on an ordinary user's PATH.
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    if not shutil.which("mariadbd", path=path):
        raise Unavailable("mariadbd is not on PATH")
    return path


def install(name: str, specs: list[str], folder: Path | None = None) -> Path:
    """Install conda-forge packages once and return their prefix. Concurrent callers wait for the first."""
    prefix = (folder or cache_folder("programs")) / name
    finished = prefix / ".installed"
    with prefix.with_name(f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            # A prefix cannot be renamed into place, because its path is written into the programs.
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_install(prefix, specs))
            finished.touch()
    return prefix


async def _install(prefix: Path, specs: list[str]) -> None:
    try:
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    except SolverError as error:
        raise Unavailable(f"conda-forge has no build of {specs[0]} for this platform") from error
    await rattler.install(records, prefix, show_progress=False)
