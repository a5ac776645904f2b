"""Run `cdckit capture --follow` as a user does, and do to it what an outage does."""

import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

PATIENCE = 180  # seconds; only a failing test waits that long

# Starting takes seconds, so one process loads the code, and each run is a fork of it that runs the command.
_NURSERY = """
import os, sys
import cdckit.api.capturing, cdckit.cli
from cdckit.sources.live.transports import address_of, transport_of
if address := address_of(sys.argv[3]):
    transport_of(address)
from numba.core.dispatcher import Dispatcher
for module in [module for name, module in sys.modules.items() if name.startswith("cdckit.")]:
    for kernel in [each for each in vars(module).values() if isinstance(each, Dispatcher) and each.stats.cache_path]:
        for signature, *_ in kernel._cache._cache_file._load_index():
            kernel.compile(signature)
while sys.stdin.readline():
    if (child := os.fork()) == 0:
        os.dup2(2, 1)
        cdckit.cli.main()
    print(child, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def eventually(condition, seconds=PATIENCE):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return value


class Follower:
    """with Follower(store.path, url, "--include", "shop.*") as follower: follower.kill_often(30)"""

    def __init__(self, store, source, *options, env=None):
        self._log = tempfile.NamedTemporaryFile(prefix="cdckit-follower-")  # noqa: SIM115
        self._store = Path(store)
        command = [sys.executable, "-c", _NURSERY, "capture", str(store), str(source), "--follow", *options]
        pipe = subprocess.PIPE
        self._nursery = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log, env=env, text=True)
        self.pid = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.pid:
            self._end(signal.SIGKILL)
        self._nursery.communicate()
        print(self.output)  # shown if the test fails
        self._log.close()

    @property
    def output(self):
        """Of all its runs."""
        return Path(self._log.name).read_text()

    def start(self):
        print(file=self._nursery.stdin, flush=True)
        self.pid = int(self._nursery.stdout.readline())

    def check(self):
        """Fail if it has ended by itself."""
        assert Path(f"/proc/{self.pid}").exists(), f"the capture ended:\n{self.output}"

    def until(self, condition):
        return eventually(lambda: self.check() or condition())

    def kill(self):
        assert self._end(signal.SIGKILL) == -signal.SIGKILL, f"the capture had ended:\n{self.output}"

    def stop(self, by=signal.SIGTERM):
        assert self._end(by) == 0, self.output

    def kill_often(self, times=30, seed=0):
        """Start it and kill it, so many times. A run dies at a random moment after its first new file, or before it.

        The source must keep changing meanwhile.
        """
        chance, startup = random.Random(seed), 0.5
        for _ in range(times):
            started, before = time.monotonic(), self._files()
            self.start()
            if chance.random() < 0.25:
                time.sleep(chance.random() * min(startup, 1.5))
            else:
                self.until(lambda before=before: self._files() - before)
                startup = time.monotonic() - started
                time.sleep(chance.choice([0.02, 0.1, 0.6]) * chance.random())
            self.kill()

    def _files(self):
        return set(self._store.glob("events/*"))

    def _end(self, number):
        subprocess.run(["kill", f"-{number.value}", str(self.pid)], check=False, capture_output=True)
        self.pid = None
        return int(self._nursery.stdout.readline())


@contextmanager
def small_disk(folder, megabytes=256):
    """Mount a file system of that size on a new folder. It takes root."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
    if subprocess.run(mount, check=False, capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted without root")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk):
    """Shrink a small disk to what it holds."""
    resize = ["mount", "-o"]
    size = shutil.disk_usage(disk).total
    eventually(
        lambda: (
            not subprocess.run(
                [*resize, f"remount,size={max(shutil.disk_usage(disk).used, 4096)}", disk],
                check=False,
                capture_output=True,
            ).returncode
        )
    )
    try:
        yield
    finally:
        subprocess.run([*resize, f"remount,size={size}", disk], check=True)
