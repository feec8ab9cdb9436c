"""Real processes, forked from one that has done the imports, which take most of a short run."""

import multiprocessing
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "OMP_NUM_THREADS": "1",
}
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.preloaded"])
_SECONDS = 400


class Process:
    """`python -m MODULE ARGUMENTS`, or a function of the arguments. It is killed on leaving."""

    def __init__(self, main, *arguments, input="", env=None, cwd=None, terminal=None):
        self._scratch = tempfile.TemporaryDirectory()
        self._files = [Path(self._scratch.name, name) for name in ("in", "out", "err")]
        for file, text in zip(self._files, (input, "", ""), strict=True):
            file.write_text(text, "utf-8")
        streams = [terminal] * 3 if terminal else self._files
        setting = os.environ | LOOPBACK | (env or {}), cwd or Path.cwd(), streams
        self._process = FORKS.Process(target=_become, args=(main, arguments, *setting))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    @property
    def stdout(self):
        return self._files[1].read_text("utf-8")

    @property
    def stderr(self):
        return self._files[2].read_text("utf-8")

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self):
        self._process.join(_SECONDS)
        assert self.returncode is not None, f"It did not end. {self.stderr[-6000:]}"
        return self.returncode

    def wait_until(self, condition):
        deadline = time.monotonic() + _SECONDS
        while not (found := condition()):
            assert self.returncode is None and time.monotonic() < deadline, self.stderr[-6000:]
            time.sleep(0.01)
        return found

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()
        self._scratch.cleanup()


def _become(main, arguments, env, cwd, streams):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_NOCTTY), number)
    sys.stdin, sys.stdout, sys.stderr = (
        open(number, mode, buffering=1, encoding="utf-8", closefd=False)  # noqa: SIM115
        for number, mode in enumerate("rww")
    )
    sys.__stdin__, sys.__stdout__, sys.__stderr__ = sys.stdin, sys.stdout, sys.stderr
    # A shell's background job inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if callable(main):
        return main(*arguments)
    sys.argv = [main, *map(str, arguments)]
    runpy.run_module(main, run_name="__main__")


def run(main, *arguments, **options):
    with Process(main, *arguments, **options) as process:
        return subprocess.CompletedProcess(main, process.wait(), process.stdout, process.stderr)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def start_ranks(*command, **env):
    """Without a launcher, which would itself end the survivor of a crash."""
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), **env}
    env |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    return [Process(*command, env=env | {"RANK": n, "LOCAL_RANK": n}) for n in "01"]


def on_two_ranks(*command, succeeds=True):
    """As under `torchrun`, whose store this process holds."""
    from torch.distributed import TCPStore

    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    agent = {"TORCHELASTIC_USE_AGENT_STORE": "True", "TORCHELASTIC_RESTART_COUNT": "0"}
    first, second = start_ranks(*command, MASTER_PORT=str(store.port), **agent)
    with first, second:
        code = first.wait() or second.wait()
        second.wait()
        printed = first.stdout + second.stdout, first.stderr + second.stderr
    assert (code == 0) == succeeds, printed[1][-6000:]
    return subprocess.CompletedProcess(command, code, *printed)


def torchrun(*arguments):
    """The real launcher, whose ranks import everything anew."""
    meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--nproc-per-node=2"]
    return run("torch.distributed.run", *meeting, "-m", *arguments)
