"""MPI programs on two ranks of the system's Open MPI: on tide, or on its own shared memory."""

import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from contestants import (Failed, Result, Setup, execute, locate, repeats, tide_variables,
                         with_placement)

HERE = Path(__file__).absolute().parent


def mpirun(on_tide: bool, folder: str, program: list[str]) -> str:
    """Runs it in that folder, and returns what it printed."""
    variables = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
                 "OMPI_MCA_oob_tcp_if_include": "lo", "OMP_NUM_THREADS": "1"}
    if on_tide:
        variables |= tide_variables("shm") | {"FI_LOG_LEVEL": "info", "FI_LOG_PROV": "tide"}
        path = "pml cm", "mtl ofi", "btl self", "mtl_ofi_provider_include tide"
    else:
        path = "pml ob1", "btl self,vader", "mtl ^ofi", "osc ^ucx"
    command = [locate("mpirun.openmpi", "mpirun"), "--wdir", folder]
    command += "-n 2 --use-hwthread-cpus --bind-to hwthread".split()
    for setting in path:
        command += ["--mca", *setting.split()]
    output, log = execute(command + program, variables)
    if on_tide and "traffic over shm" not in log:
        raise Failed("tide did not carry the traffic")
    return output


def figure(pattern: str, text: str) -> float:
    if match := re.search(pattern + r"([\d.e+-]+)", text):
        return float(match[1])
    raise Failed(f"the output has no {pattern!r}")


@dataclass(frozen=True)
class NetPipe:
    """Half a round trip."""

    on_tide: bool
    size: int

    def run(self, setup: Setup) -> Result:
        return with_placement(setup, lambda: self.time(setup))

    def time(self, setup: Setup) -> float:
        # NetPIPE makes three trials of round trips.
        count = max(2, repeats(setup, "shm", self.size) // 6)
        options = f"-o table -l {self.size} -u {self.size} -p 0 -n {count}"
        with tempfile.TemporaryDirectory() as folder:
            mpirun(self.on_tide, folder, [locate("NPopenmpi", "NPmpi"), *options.split()])
            fields = Path(folder, "table").read_text().split()
        if len(fields) < 2:
            raise Failed("NetPIPE wrote no result")
        return int(fields[0]) * 8e9 / (float(fields[1]) * 2**20)


@dataclass(frozen=True)
class Lammps:
    """One time step of a Lennard-Jones liquid. The fewer the atoms, the more MPI counts."""

    on_tide: bool
    atoms: int

    def run(self, setup: Setup) -> Result:
        cells = round((self.atoms / 4) ** (1 / 3))
        steps = max(10, setup.budget_ms * 50_000 // self.atoms)
        options = f"-log none -nocite -var cells {cells} -var steps {steps} -in"
        with tempfile.TemporaryDirectory() as folder:
            output = mpirun(self.on_tide, folder,
                            [locate("lmp"), *options.split(), str(HERE / "liquid.lammps")])
        return {"ns": figure("Loop time of ", output) * 1e9 / steps}


@dataclass(frozen=True)
class Hpcc:
    """The whole of the HPC Challenge suite, and each of its parts that communicates."""

    on_tide: bool
    order: int  # of the matrix

    def run(self, setup: Setup) -> Result:
        problem = (HERE.parent / "clients/hpccinf.txt").read_text()
        problem = re.sub(r"\d+(?=\s+order of)", str(self.order), problem)
        problem = re.sub(r"\d+(?=\s+rows\n)", "1", problem)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "hpccinf.txt").write_text(problem)
            start = time.monotonic_ns()
            mpirun(self.on_tide, folder, [locate("hpcc")])
            elapsed = time.monotonic_ns() - start
            report = Path(folder, "hpccoutf.txt").read_text()
        if not figure("Success=", report):
            raise Failed("hpcc found its results wrong")
        return {"ns": elapsed,
                "HPL": figure("HPL_time=", report),
                "PTRANS": 1 / figure("PTRANS_GBs=", report),
                "RandomAccess": 1 / figure("MPIRandomAccess_GUPs=", report),
                "FFT": 1 / figure("MPIFFT_Gflops=", report),
                "ring latency": figure("RandomlyOrderedRingLatency_usec=", report),
                "ring bandwidth": 1 / figure("RandomlyOrderedRingBandwidth_GBytes=", report)}
