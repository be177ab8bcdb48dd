"""What is measured, against whom, and the targets."""

from dataclasses import dataclass, field
from typing import Callable, Iterator

from applications import Hpcc, Lammps, NetPipe
from contestants import Job, Measure, Ucx
from two_hosts import MeasureApart, UcxApart

KIB = 1024
MIB = 1024 * KIB
TRANSPORTS = ("shm", "tcp")
PEERS = ("libfabric", "ucx")


@dataclass(frozen=True)
class Ratio:
    """tide's speed over the best of `rivals` in the same turn; no target means for interest."""

    rivals: tuple[str, ...]
    at_least: float | None
    metric: str = "ns"


@dataclass(frozen=True)
class Bound:
    metric: str
    at_most: float | None


@dataclass
class Row:
    case: str
    size: int
    unit: str  # "time", "rate" or "bandwidth"
    jobs: dict[str, Job]  # the first is tide
    ratios: list[Ratio] = field(default_factory=list)
    bounds: list[Bound] = field(default_factory=list)


def window_for(size: int) -> int:
    """64 small messages or 16 large ones, as far as 64 MiB of buffers go."""
    return 64 if size < 64 * KIB else max(1, min(16, 64 * MIB // size))


def providers(transport: str, arguments: str) -> dict[str, Job]:
    return {"tide": Measure(arguments, "tide", transport),
            "libfabric": Measure(arguments, transport)}


def latency(transport: str, size: int) -> Row:
    return Row(f"{transport}-latency", size, "time", providers(transport, f"-s {size} latency"))


def stream(transport: str, size: int, unit: str = "bandwidth", verb: str = "stream") -> Row:
    name = unit if verb == "stream" else f"{verb}-{unit}"
    return Row(f"{transport}-{name}", size, unit,
               providers(transport, f"-s {size} -w {window_for(size)} {verb}"))


def bulk(transport: str, size: int) -> Row:
    """ucx_perftest receives into one buffer, which stays in cache, so here its rivals do too."""
    return Row(f"{transport}-bandwidth", size, "bandwidth",
               providers(transport, f"-1 -s {size} -w {window_for(size)} stream"))


def against_all(row: Row, at_least: float, floor: str | None = None, ucx: str = "") -> Row:
    """`ucx` has further options for ucx_perftest."""
    test = "-t tag_lat" if row.unit == "time" else f"-t tag_bw -O {window_for(row.size)}"
    row.jobs["ucx"] = Ucx(row.case[:3], row.size, f"{test} {ucx}")
    row.ratios.append(Ratio(PEERS, at_least))
    if floor:
        row.jobs[floor] = Measure(f"-1 -s {row.size} {floor}")
        row.ratios.append(Ratio((floor,), None))
    return row


def against_libfabric(row: Row, at_least: float = 0.9) -> Row:
    row.ratios.append(Ratio(("libfabric",), at_least))
    return row


def pattern(case: str, size: int, unit: str, arguments: str) -> Row:
    """`case` starts with its transport. All but a time are of a window of operations."""
    window = 1 if unit == "time" else window_for(size)
    return Row(case, size, unit, providers(case[:3], f"-s {size} -w {window} {arguments}"))


def encrypted(name: str, size: int, unit: str, arguments: str) -> Row:
    """What FI_TIDE_ENCRYPT costs, against the same run in plain text."""
    def job(switch: str) -> Job:
        return Measure(f"-s {size} {arguments}", "tide", "tcp",
                       (("FI_TIDE_ENCRYPT", switch), ("FI_TIDE_AUTH_KEY", "for the benchmark")))

    return Row(f"tcp-cipher-{name}", size, unit, {"tide": job("yes"), "plain": job("no")},
               [Ratio(("plain",), None)])


def table(sizes: list[int]) -> Iterator[Row]:
    for size in sizes or [8]:
        yield against_all(latency("shm", size), 1.1, "line")
        yield against_all(stream("shm", size, "rate"), 1.5)
    for size in sizes or [64 * KIB, MIB]:
        yield against_all(bulk("shm", size), 1.3 if size < MIB else 1.5, "memcpy")
    for size in sizes or [8]:
        jobs = providers("shm", f"-s {size} -r 10000 latency")
        jobs["none posted"] = Measure(f"-s {size} latency")
        yield Row("shm-posted", size, "time", jobs,
                  [Ratio(("libfabric",), 50), Ratio(("none posted",), 1 / 1.2)])
        yield against_all(latency("tcp", size), 1, "socket")
        yield against_all(stream("tcp", size, "rate"), 5)
        yield Row("tcp-burst", size, "time",
                  {"tide": Measure(f"-s {size} -w 3 burst", "tide", "tcp")}, [],
                  [Bound("ns", 125_000)])
    for size in sizes or [MIB]:
        yield against_all(bulk("tcp", size), 0.95)
    for size in sizes or [8]:
        yield encrypted("latency", size, "time", "latency")
        yield encrypted("rate", size, "rate", f"-w {window_for(size)} stream")
    for size in sizes or [MIB]:
        yield encrypted("bulk", size, "bandwidth", f"-1 -w {window_for(size)} stream")


def patterns(sizes: list[int]) -> Iterator[Row]:
    """What programs do that the table leaves out. UCX runs those that ucx_perftest has."""
    for size in sizes or [8]:
        for transport, lead, rate_lead in (("shm", 1.3, 2.0), ("tcp", 0.95, 0.95)):
            yield against_all(pattern(f"{transport}-safe-latency", size, "time", "-T latency"),
                              lead, ucx="-M multi")
            yield against_all(pattern(f"{transport}-safe-rate", size, "rate", "-T stream"),
                              rate_lead, ucx="-M multi")
        yield against_libfabric(pattern("shm-late-rate", size, "rate", "late"), 1.5)
    for size in sizes or [64]:
        yield against_libfabric(pattern("shm-multi-rate", size, "rate", "multi"), 1.5)
    for size in sizes or [256, 4 * KIB]:
        yield against_all(pattern("shm-medium-rate", size, "rate", "-1 stream"), 1.2)
    for size in sizes or [4 * KIB]:
        yield against_all(pattern("tcp-medium-rate", size, "rate", "-1 stream"), 3)
    for transport, lead in (("shm", 1.5), ("tcp", 0.95)):
        for size in sizes or [8]:
            yield against_all(pattern(f"{transport}-blocking", size, "time", "-b latency"), lead,
                              ucx="-E sleep")
    for transport, lead in (("shm", 1.1), ("tcp", 0.95)):
        for size in sizes or [4 * KIB, 64 * KIB]:
            yield against_libfabric(pattern(f"{transport}-fresh", size, "time", "fresh"), lead)
        for size in sizes or [MIB]:
            yield against_libfabric(pattern(f"{transport}-swap", size, "time", "-c 2 ring"), lead)
    for transport, short_lead, long_lead in (("shm", 2.5, 1.0), ("tcp", 0.95, 0.95)):
        for size in sizes or [8, MIB]:
            yield against_libfabric(pattern(f"{transport}-read", size, "time", "read"),
                                    short_lead if size < 64 * KIB else long_lead)
    for size in sizes or [8]:
        yield against_libfabric(pattern("shm-write", size, "time", "write"), 1.2)
    yield against_libfabric(pattern("shm-fetch-add", 8, "time", "fetch-add"), 1.2)


def sweep(sizes: list[int]) -> Iterator[Row]:
    for transport in TRANSPORTS:
        for make in (latency, stream):
            for size in sizes or [1 << power for power in range(27)]:
                yield against_libfabric(make(transport, size))


def rma(sizes: list[int]) -> Iterator[Row]:
    for transport in TRANSPORTS:
        for verb in ("write", "read"):
            for size in sizes or [8, 4 * KIB]:
                yield against_libfabric(Row(f"{transport}-{verb}-latency", size, "time",
                                            providers(transport, f"-s {size} {verb}")))
            for size in sizes or [4 * KIB, 64 * KIB, MIB]:
                yield against_libfabric(stream(transport, size, verb=verb))


def mpi(sizes: list[int]) -> Iterator[Row]:
    for size in sizes or [8, KIB, 64 * KIB, MIB]:
        yield Row("mpi-netpipe", size, "time",
                  {"tide": NetPipe(True, size), "open mpi": NetPipe(False, size)},
                  [Ratio(("open mpi",), 0.9)])


def applications(sizes: list[int]) -> Iterator[Row]:
    """Here a size is the number of atoms, or the order of the matrix."""
    for atoms in sizes or [500, 32_000]:
        yield Row("lammps", atoms, "time",
                  {"tide": Lammps(True, atoms), "open mpi": Lammps(False, atoms)},
                  [Ratio(("open mpi",), 1)])
    for order in sizes or [2000]:
        parts = "HPL", "PTRANS", "RandomAccess", "FFT", "ring latency", "ring bandwidth"
        yield Row("hpcc", order, "time",
                  {"tide": Hpcc(True, order), "open mpi": Hpcc(False, order)},
                  [Ratio(("open mpi",), 1), *(Ratio(("open mpi",), None, part) for part in parts)])


def growth(case: str, arguments: str, count: int, base: int, within: float,
           transport: str = "shm") -> Row:
    """tide at `count`, at a tenth of it, and at the `base` that it must stay close to."""
    def at(number: int) -> Job:
        return Measure(arguments.format(number), "tide", transport)

    return Row(case, count, "time",
               {"tide": at(count), "a tenth": at(count // 10), f"with {base}": at(base)},
               [Ratio((f"with {base}",), 1 / within)])


def scale(sizes: list[int]) -> Iterator[Row]:
    """Here a size is the number of addresses, entries, peers or ranks."""
    for count in sizes or [100_000, 1_000_000]:
        yield Row("insert", count, "time", {"tide": Measure(f"-c {count} insert")}, [],
                  [Bound("ns", 1000 * count), Bound("bytes", 100), Bound("descriptors", 0)])
    for count in sizes or [1_000_000]:
        yield growth("remove", "-c {} remove", count, 0, 2)
    for count in sizes or [100_000]:
        yield growth("unexpected", "-c {} unexpected", count, 10, 2)
    for case in ("masks", "late-masks", "cancel"):
        for count in sizes or [100_000]:
            yield Row(case, count, "time",
                      {"tide": Measure(f"-c {count} {case}", "tide", "shm"),
                       "a tenth": Measure(f"-c {count // 10} {case}", "tide", "shm")},
                      [Ratio(("a tenth",), 1 / 2)])
    for transport in TRANSPORTS:
        for count in sizes or [1000]:
            row = growth(f"{transport}-idle", "-i {} latency", count, 0, 1.2, transport)
            row.bounds = [Bound("bytes", 64 * KIB), Bound("descriptors", None)]
            yield row
        for count in sizes or [4, 40]:
            yield Row(f"{transport}-ring", count, "time",
                      {"tide": Measure(f"-c {count} ring", "tide", transport)})


def threads(sizes: list[int]) -> Iterator[Row]:
    """Two threads of one FI_THREAD_SAFE domain against two processes, in elapsed and CPU time."""
    for transport in TRANSPORTS:
        for size in sizes or [8]:
            arguments = f"-s {size} -w {window_for(size)}"
            yield Row(f"{transport}-threads", size, "rate",
                      {"tide": Measure(f"{arguments} threads", "tide", transport),
                       "processes": Measure(f"{arguments} processes", "tide", transport)},
                      [Ratio(("processes",), 0.9), Ratio(("processes",), 0.9, "cpu-ns")])


def steady(sizes: list[int]) -> Iterator[Row]:
    """Events for each message. Timers are no message's, but a long one sees more of them."""
    for transport in TRANSPORTS:
        for size in sizes or [8, 64 * KIB, MIB]:
            for verb, window in (("latency", 1), ("stream", window_for(size))):
                job = Measure(f"-e -s {size} -w {window} {verb}", "tide", transport)
                timers = max(0.01, 0.1 * size / MIB)
                calls = [Bound("system-calls", timers)] if transport == "shm" else []
                yield Row(f"{transport}-{verb}-events", size, "time", {"tide": job}, [],
                          [Bound("allocations", 0.01), *calls])


def apart(case: str, size: int, unit: str, verb: str, ucx: str | None = None) -> Row:
    """Streams receive into one buffer, as ucx_perftest does. No target is set."""
    transport = case.split("-")[0]
    arguments = f"-1 -s {size} -w {1 if unit == 'time' else window_for(size)} {verb}"
    jobs: dict[str, Job] = {"tide": MeasureApart(arguments, True, transport),
                            "libfabric": MeasureApart(arguments, False, transport)}
    if ucx:
        jobs["ucx"] = UcxApart(transport, size, ucx)
    return Row(case, size, unit, jobs, [Ratio((rival,), None) for rival in PEERS])


def hosts(sizes: list[int]) -> Iterator[Row]:
    for transport in ("verbs", "tcp"):
        for size in sizes or [8, 4 * KIB, 64 * KIB]:
            yield apart(f"{transport}-latency", size, "time", "latency", "-t tag_lat")
        for size in sizes or [8, 4 * KIB, 64 * KIB, MIB, 16 * MIB]:
            unit = "rate" if size < 64 * KIB else "bandwidth"
            yield apart(f"{transport}-{unit}", size, unit, "stream",
                        f"-t tag_bw -O {window_for(size)}")
        for verb in ("write", "read"):
            for size in sizes or [8, MIB]:
                yield apart(f"{transport}-{verb}", size, "time", verb)


@dataclass(frozen=True)
class Suite:
    rows: Callable[[list[int]], Iterator[Row]]
    turns: int
    budget_ms: int


SUITES = {
    "table": Suite(table, 7, 100),
    "patterns": Suite(patterns, 7, 50),
    "sweep": Suite(sweep, 3, 25),
    "rma": Suite(rma, 5, 50),
    "mpi": Suite(mpi, 5, 100),
    "applications": Suite(applications, 5, 100),
    "scale": Suite(scale, 5, 100),
    "threads": Suite(threads, 7, 200),
    "steady": Suite(steady, 1, 200),
    "hosts": Suite(hosts, 3, 200),
}
