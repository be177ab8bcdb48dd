"""The contestants of a run between this host and another."""

import os
import shlex
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from contestants import (TIMEOUT_S, Absent, Failed, Remote, Result, Setup, Ucx, await_listener,
                         execute, finish, locate, parse_measure, parse_ucx, started)

# As in enum fi_tide_path.
PATHS = {"verbs": 2, "tcp": 3}

# ucx_perftest's own default, which a firewall may have been opened for.
UCX_PORT = 13337

# The user's settings for the contestants go to the other host too.
PASSED_ON = ("FI_", "UCX_", "LD_LIBRARY_PATH")


def there(remote: Remote, command: list[str], variables: dict[str, str]) -> list[str]:
    """Runs it on the other host, with a time limit since ssh passes no signal on."""
    inherited = {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)}
    settings = [f"{name}={value}" for name, value in (inherited | variables).items()]
    return [*remote.shell, remote.host,
            shlex.join(["timeout", str(TIMEOUT_S), "env", *settings, *command])]


def exists_there(remote: Remote, pattern: str) -> bool:
    test = f'set -- {pattern}; if [ -e "$1" ]; then echo found; fi'
    return "found" in execute(there(remote, ["sh", "-c", test], {}), {})[0].split()


def check_remote(remote: Remote, measure: Path) -> None:
    if not exists_there(remote, shlex.quote(str(measure))):
        raise Failed(f"it has no {measure}; both hosts need the build at the same path")


def both_have_rdma(remote: Remote) -> bool:
    return any(Path("/dev/infiniband").glob("uverbs*")) and \
        exists_there(remote, "/dev/infiniband/uverbs*")


@dataclass(frozen=True)
class MeasureApart:
    """The provider-neutral program, with rank 1 on the other host."""

    arguments: str
    on_tide: bool
    transport: str

    def run(self, setup: Setup) -> Result:
        assert setup.remote
        rival = "verbs;ofi_rxm" if self.transport == "verbs" else "tcp"
        provider = "tide" if self.on_tide else rival
        variables = {"FI_PROVIDER": "tide" if self.on_tide else f"{self.transport},ofi_rxm",
                     "FI_TIDE_TRANSPORTS": "verbs,tcp" if self.transport == "verbs" else "tcp"}
        # ofi_rxm sizes its queue for a thousand peers, which is more than some devices allow.
        variables["FI_UNIVERSE_SIZE"] = os.environ.get("FI_UNIVERSE_SIZE", "16")
        if setup.remote.interface:
            variables |= dict.fromkeys(("FI_TIDE_IFACE", "FI_TCP_IFACE", "FI_VERBS_IFACE"),
                                       setup.remote.interface)
        if setup.libfabric:
            variables["LD_LIBRARY_PATH"] = str(Path(setup.libfabric).absolute())
        command = [str(setup.measure), "-p", provider, "-t", str(setup.budget_ms)]
        command += ["-1"] * setup.one_buffer + self.arguments.split()
        result = parse_measure(self.run_ranks(setup.remote, command, variables))
        if self.on_tide and result.get("path") != PATHS[self.transport]:
            raise Failed(f"tide's link was not over {self.transport}")
        return result

    @staticmethod
    def run_ranks(remote: Remote, command: list[str], variables: dict[str, str]) -> str:
        """Either rank's failure ends the other, so both have their say."""
        ours, theirs = socket.socketpair()
        with ours, theirs, \
                started(there(remote, command + ["-R", "1"], variables), {}, theirs.fileno(),
                        theirs.fileno()) as peer, \
                started(command + ["-R", "0"], variables, ours.fileno()) as rank:
            ours.close()
            theirs.close()
            try:
                output, _ = finish(rank)
            except Failed as failure:
                raise Failed(f"{failure}\n{last_words(peer)}".strip()) from failure
            finish(peer)
        return output


def last_words(process: "subprocess.Popen[str]") -> str:
    try:
        return process.communicate(timeout=1)[1][-400:]
    except subprocess.TimeoutExpired:
        return ""


class UcxApart(Ucx):
    """ucx_perftest, with its server on the other host."""

    def run(self, setup: Setup) -> Result:
        remote = setup.remote
        assert remote
        program = str(Path(locate(setup.ucx_perftest)).absolute())
        if not exists_there(remote, shlex.quote(program)):
            raise Absent(f"{remote.host} has no {program}")
        cpus = sorted(os.sched_getaffinity(0))
        command = [program, *self.options(setup, UCX_PORT)]
        variables = {"UCX_TLS": "ib" if self.transport == "verbs" else "tcp",
                     "UCX_WARN_UNUSED_ENV_VARS": "n"}
        if remote.interface and self.transport == "tcp":
            variables["UCX_NET_DEVICES"] = remote.interface
        server_command = there(remote, command + ["-c", str(cpus[1 % len(cpus)])], variables)
        with started(server_command, {}) as server:
            await_listener(server, UCX_PORT,
                           lambda: execute(there(remote, ["cat", "/proc/net/tcp"], {}), {})[0])
            output, _ = execute(command + ["-c", str(cpus[0]), remote.host.rpartition("@")[2]],
                                variables)
            finish(server)
        return {"ns": parse_ucx(output)}
