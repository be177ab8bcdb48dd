"""Runs one measurement on one contestant: a provider, a floor or UCX."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable, Iterator, Protocol

Result = dict[str, float]
TIMEOUT_S = 150


class Absent(Exception):
    """The contestant is not installed."""


class Failed(Exception):
    """The contestant ran and gave no result."""


@dataclass(frozen=True)
class Remote:
    host: str
    shell: list[str]  # is followed by the host and one command line, as ssh is
    interface: str | None


@dataclass(frozen=True)
class Setup:
    measure: Path
    libfabric: str | None  # a folder to take libfabric.so from
    ucx_perftest: str
    budget_ms: int
    one_buffer: bool
    remote: Remote | None


class Job(Protocol):
    def run(self, setup: Setup) -> Result: ...


@contextlib.contextmanager
def started(command: list[str], variables: dict[str, str], stdin: int = subprocess.DEVNULL,
            stdout: int = subprocess.PIPE) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(command, env=os.environ | variables, text=True, errors="replace",
                          stdin=stdin, stdout=stdout, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()


def finish(process: "subprocess.Popen[str]") -> tuple[str, str]:
    try:
        output, errors = process.communicate(timeout=TIMEOUT_S)
    except subprocess.TimeoutExpired as error:
        raise Failed(f"no result in {TIMEOUT_S} s") from error
    if process.returncode:
        raise Failed((errors or output or "").strip()[-400:] or f"exit status {process.returncode}")
    return output, errors


def execute(command: list[str], variables: dict[str, str]) -> tuple[str, str]:
    with started(command, variables) as process:
        return finish(process)


def locate(*names: str) -> str:
    for name in names:
        if path := shutil.which(name):
            return path
    raise Absent(f"{names[0]} was not found")


def repeats(setup: Setup, transport: str, size: int) -> int:
    """About how many messages fill the time allowed, for programs that want a count."""
    guess_ns = (8000 + size / 2) if transport == "tcp" else (250 + size / 6)
    return max(4, int(setup.budget_ms * 1e6 / guess_ns))


def tide_variables(transport: str) -> dict[str, str]:
    return {"FI_PROVIDER": "tide", "FI_TIDE_TRANSPORTS": transport, "FI_TIDE_IFACE": "lo"}


def parse_measure(output: str) -> Result:
    return {metric: float(value) for metric, value in map(str.split, output.splitlines())}


@dataclass(frozen=True)
class Measure:
    """The provider-neutral program. `transport` matters only to tide."""

    arguments: str
    provider: str = "tide"
    transport: str = "shm"
    settings: tuple[tuple[str, str], ...] = ()

    def run(self, setup: Setup) -> Result:
        variables = tide_variables(self.transport) | {"FI_TCP_IFACE": "lo"} | dict(self.settings)
        # Before 1.18, tcp has reliable datagrams only under ofi_rxm.
        variables["FI_PROVIDER"] = "tcp,ofi_rxm" if self.provider == "tcp" else self.provider
        if setup.libfabric:
            variables["LD_LIBRARY_PATH"] = setup.libfabric
        command = [str(setup.measure), "-p", self.provider, "-t", str(setup.budget_ms)]
        command += ["-1"] * setup.one_buffer + self.arguments.split()
        return parse_measure(execute(command, variables)[0])


def with_placement(setup: Setup, run: Callable[[], float]) -> Result:
    """For a program that does not time a cache line before and after its run, as Measure does."""
    brief = replace(setup, budget_ms=1)
    before = Measure("line").run(brief)["line-after"]
    ns = run()
    return {"ns": ns, "line-before": before, "line-after": Measure("line").run(brief)["line-before"]}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def await_listener(server: "subprocess.Popen[str]", port: int,
                   table: Callable[[], str] = Path("/proc/net/tcp").read_text) -> None:
    """Watches the kernel's table, because the server would take a probe for its client."""
    deadline = time.monotonic() + TIMEOUT_S
    while f":{port:04X} 00000000:0000 0A" not in table():
        if server.poll() is not None:
            finish(server)
        if server.poll() is not None or time.monotonic() > deadline:
            raise Failed("the server never listened")
        time.sleep(0.005)


def parse_ucx(output: str) -> float:
    try:
        # The last column is the overall rate, and has more digits than the times.
        return 1e9 / float(output.strip().splitlines()[-1].split(",")[-1])
    except (IndexError, ValueError, ZeroDivisionError) as error:
        raise Failed(f"unexpected output: {output[-200:]}") from error


@dataclass(frozen=True)
class Ucx:
    """ucx_perftest, which checks no payload and receives into one buffer."""

    transport: str
    size: int
    test: str  # its options, such as "-t tag_lat"

    def run(self, setup: Setup) -> Result:
        return with_placement(setup, lambda: self.time(setup))

    def options(self, setup: Setup, port: int) -> list[str]:
        count = repeats(setup, self.transport, self.size)
        return f"{self.test} -s {self.size} -n {count} -w {count // 4} -p {port} -f -v".split()

    def time(self, setup: Setup) -> float:
        cpus = sorted(os.sched_getaffinity(0))
        port = free_port()
        command = [locate(setup.ucx_perftest), *self.options(setup, port)]
        variables = {"UCX_TLS": "posix,sysv,cma" if self.transport == "shm" else "tcp",
                     "UCX_NET_DEVICES": "lo", "UCX_WARN_UNUSED_ENV_VARS": "n"}
        with started(command + ["-c", str(cpus[1 % len(cpus)])], variables) as server:
            await_listener(server, port)
            output, _ = execute(command + ["-c", str(cpus[0]), "127.0.0.1"], variables)
            finish(server)
        return parse_ucx(output)
