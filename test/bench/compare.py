"""Compares tide with libfabric's providers, UCX and the machine's floors.

The distance between two cores of a shared host changes from second to second. So the contestants
take turns, a cache line is timed before and after each run, and runs with near cores are reported
apart from those with far ones. A ratio is tide's median speed over the best rival's: above 1, tide
is faster. The exit status is 1 if a run failed, whatever the speeds.
"""

import argparse
import fnmatch
import os
import re
import shlex
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from contestants import Absent, Failed, Measure, Remote, Result, Setup
from suites import SUITES, Bound, Ratio, Row
from two_hosts import both_have_rdma, check_remote

# Time may grow this much faster than size from one row to the next before it counts as a cliff.
CLIFF = 1.3

# Cores that share a cache pass a line in about 20 to 100 ns, and others in 200 or more.
NEAR_NS = 140
PLACEMENTS = "near", "far"

# A host moves a guest's cores when they wake up.
PAUSE_S = 0.02

Turn = dict[str, Result]


def parse_sizes(text: str) -> list[int]:
    sizes = []
    for word in text.upper().split(","):
        match = re.fullmatch(r"([1-9]\d*)([KM]?)", word)
        if not match:
            raise argparse.ArgumentTypeError(f"{word!r} is not a size such as 8, 64K or 1M")
        sizes.append(int(match[1]) << {"": 0, "K": 10, "M": 20}[match[2]])
    return sizes


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} or all (default: table, or "
        "with --host, hosts)")
    add("-c", "--cases", default="*", help="names or patterns with commas, such as 'shm-*'")
    add("-s", "--sizes", type=parse_sizes, default=[], help="such as 8,64K,1M")
    add("-n", "--turns", type=positive, help="how often each contestant runs")
    add("-t", "--ms", type=positive, help="how long each run measures")
    add("-b", "--both", type=positive, metavar="SECONDS",
        help="go on for up to that long, until each row has its turns with both placements")
    add("-x", "--without", default="", help="contestants to leave out, such as ucx,libfabric")
    add("-1", "--one-buffer", action="store_true",
        help="receive a whole window into one buffer, as ucx_perftest does")
    add("-l", "--list", action="store_true", help="name the rows, and run nothing")
    add("-v", "--verbose", action="store_true", help="show every turn")
    add("--libfabric", default=os.environ.get("BENCH_LIBFABRIC"), metavar="DIR",
        help="the folder of the libfabric.so to run on (default: $BENCH_LIBFABRIC)")
    add("--ucx-perftest", default=os.environ.get("UCX_PERFTEST", "ucx_perftest"), metavar="PATH",
        help="(default: $UCX_PERFTEST, or found on PATH)")
    add("--host", help="run the suite hosts, with the peer on that host")
    add("--remote-shell", default=os.environ.get("BENCH_REMOTE_SHELL", "ssh -o BatchMode=yes"),
        type=shlex.split, metavar="COMMAND",
        help="is given the host and a command line (default: $BENCH_REMOTE_SHELL, or ssh)")
    add("--interface", metavar="NAME", help="the network interface to use on both hosts")
    arguments = parser.parse_args()
    possible = [name for name in SUITES if (name == "hosts") == bool(arguments.host)]
    arguments.suites = possible if arguments.suites == ["all"] else arguments.suites or possible[:1]
    for name in set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite {name}")
    for name in set(arguments.suites) - set(possible):
        parser.error(f"the suite {name} {'cannot take' if arguments.host else 'needs'} --host")
    if arguments.both and arguments.host:
        parser.error("--both is for the cores of one host")
    if arguments.libfabric and not Path(arguments.libfabric, "libfabric.so.1").exists():
        parser.error(f"there is no libfabric.so.1 in {arguments.libfabric}")
    return arguments


def spell_size(size: int) -> str:
    for shift, suffix in ((20, "M"), (10, "K")):
        if size % (1 << shift) == 0:
            return f"{size >> shift}{suffix}"
    return str(size)


def spell_speed(row: Row, ns: float) -> str:
    if row.unit == "rate":
        return f"{1e3 / ns:.3g} M/s"
    if row.unit == "bandwidth":
        return f"{row.size / ns:.3g} GB/s"
    if ns < 1e4:
        return f"{ns:.0f} ns"
    return f"{ns / 1e3:.1f} us" if ns < 1e7 else f"{ns / 1e6:.1f} ms"


def values(turns: list[Turn], name: str, metric: str = "ns") -> list[float]:
    return [turn[name][metric] for turn in turns if metric in turn.get(name, {})]


def placement(result: Result) -> str | None:
    """"near" or "far"; "" for a run that was not on two cores, and None if they moved."""
    lines = result.get("line-before", 0), result.get("line-after", 0)
    if not all(lines):
        return ""
    return "near" if max(lines) < NEAR_NS else "far" if min(lines) >= NEAR_NS else None


def with_cores(turns: list[Turn], where: str) -> list[Turn]:
    """A run that has no placement is compared with any."""
    return [{name: result for name, result in turn.items()
             if not where or placement(result) in (where, "")}
            for turn in turns]


def runs_made(turns: list[Turn], where: str) -> int:
    """The most runs that any contestant has with that placement. One that sleeps may get none."""
    placed = with_cores(turns, where)
    return max((len(values(placed, name)) for name in turns[-1]), default=sys.maxsize)


class Contest:
    def __init__(self, left_out: set[str], verbose: bool) -> None:
        self.left_out = left_out
        self.verbose = verbose
        self.met = 0
        self.missed = 0
        self.unjudged = 0
        self.failed = 0
        self.previous: dict[str, tuple[Row, float]] = {}

    def play_turn(self, row: Row, setup: Setup, turns: list[Turn]) -> None:
        """Each turn starts with another contestant. One that fails is not tried again."""
        names = [name for name in row.jobs
                 if name not in self.left_out and (not turns or name in turns[-1])]
        first = len(turns) % max(len(names), 1)
        turn: Turn = {}
        for name in names[first:] + names[:first]:
            try:
                turn[name] = row.jobs[name].run(setup)
            except Absent as reason:
                print(f"skipping {name}: {reason}")
                self.left_out.add(name)
            except Failed as reason:
                print(f"FAILED: {name} in {row.case} {spell_size(row.size)}: {reason}")
                self.failed += 1
        turns.append(turn)
        if self.verbose:
            places = " ".join(str(placement(turn[name])) for name in row.jobs if name in turn)
            print(f"  turn {len(turns)}: {self.speeds(row, [turn])} {places}")

    def play(self, row: Row, setup: Setup, count: int) -> list[Turn]:
        turns: list[Turn] = []
        for _ in range(count):
            self.play_turn(row, setup, turns)
        return turns

    def play_both(self, rows: list[Row], setup: Setup, count: int, seconds: int) -> None:
        """No placement can be chosen, so each turn goes to the row that lacks the present one."""
        played = [(row, self.play(row, setup, 1)) for row in rows]
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and any(
                runs_made(turns, where) < count for _, turns in played for where in PLACEMENTS):
            where = placement(Measure("line").run(replace(setup, budget_ms=1))) or "near"
            runs, _, number = min((runs_made(turns, where), len(turns), number)
                                  for number, (_, turns) in enumerate(played))
            if runs < count:
                self.play_turn(played[number][0], setup, played[number][1])
            else:
                time.sleep(PAUSE_S)
        for row, turns in played:
            self.report(row, turns)

    @staticmethod
    def speeds(row: Row, turns: list[Turn]) -> str:
        return "  ".join(f"{name} {spell_speed(row, median(times)):<11}"
                         for name in row.jobs if (times := values(turns, name)))

    def verdict(self, met: bool) -> str:
        self.met += met
        self.missed += not met
        return "met" if met else "MISSED"

    def judge_ratio(self, ratio: Ratio, turns: list[Turn], played: set[str]) -> str | None:
        """A rival that played, but never with this placement, leaves the ratio unknown."""
        rivals = [name for name in ratio.rivals if name in played]
        if not rivals:
            return None
        times = [values(turns, name, ratio.metric) for name in ("tide", *rivals)]
        if not all(times):
            self.unjudged += ratio.at_least is not None
            return f"too few runs to compare with {'/'.join(rivals)}"
        lead = min(map(median, times[1:])) / median(times[0])
        text = f"{lead:.2f}x {'/'.join(rivals)}"
        if ratio.metric != "ns":
            text += f" in {ratio.metric}"
        if ratio.at_least is None:
            return text
        return f"{text} (target {ratio.at_least:.3g}: {self.verdict(lead >= ratio.at_least)})"

    def judge_bound(self, bound: Bound, turns: list[Turn]) -> str | None:
        found = values(turns, "tide", bound.metric)
        if not found:
            return None
        text = f"{bound.metric} {median(found):.5g}"
        if bound.at_most is None:
            return text
        return f"{text} (at most {bound.at_most:g}: {self.verdict(median(found) <= bound.at_most)})"

    def find_cliff(self, row: Row, turns: list[Turn], where: str) -> str | None:
        if not (times := values(turns, "tide")):
            return None
        before, self.previous[where] = self.previous.get(where), (row, median(times))
        if not before or before[0].case != row.case:
            return None
        growth = median(times) / before[1]
        if not before[0].size < row.size <= 2 * before[0].size or \
                growth <= CLIFF * row.size / before[0].size:
            return None
        return f"CLIFF: {growth:.1f} times the time of {spell_size(before[0].size)}"

    def report(self, row: Row, all_turns: list[Turn]) -> None:
        """Prints a line for each placement that tide's runs had, with the number of those."""
        played = {name for turn in all_turns for name in turn}
        places = {placement(turn["tide"]) for turn in all_turns if "tide" in turn}
        if places == {None}:
            self.unjudged += len(row.ratios)
            print(f"{row.case:<20}{spell_size(row.size):>8}  the cores moved during every run")
        for where in (place for place in ("", *PLACEMENTS) if place in places):
            turns = with_cores(all_turns, where)
            remarks = [self.judge_ratio(ratio, turns, played) for ratio in row.ratios]
            remarks += [self.judge_bound(bound, turns) for bound in row.bounds]
            remarks.append(self.find_cliff(row, turns, where))
            runs = sum("tide" in turn for turn in turns)
            print(f"{row.case:<20}{spell_size(row.size):>8} {where:>4} {runs:>2}  "
                  f"{self.speeds(row, turns)} {'; '.join(filter(None, remarks))}".rstrip(),
                  flush=True)


def describe_machine(setup: Setup) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    version = Measure("version").run(setup)
    return (f"{model[1] if model else os.uname().machine}, {len(os.sched_getaffinity(0))} CPUs, "
            f"Linux {os.uname().release}, libfabric {version['major']:.0f}.{version['minor']:.0f}")


def within_reach(rows: list[Row], remote: Remote, measure: Path) -> list[Row]:
    try:
        check_remote(remote, measure)
        others = [row for row in rows if not row.case.startswith("verbs-")]
        if others == rows or both_have_rdma(remote):
            return rows
    except (Failed, OSError) as reason:
        sys.exit(f"cannot run on {remote.host}: {reason}")
    print("skipping verbs: the hosts do not both have an RDMA device")
    return others


def main() -> int:
    arguments = parse_arguments()
    measure = Path(os.environ.get("TIDE_BUILDDIR", "."), "test/bench/measure").absolute()
    contest = Contest(set(arguments.without.split(",")), arguments.verbose)
    remote = Remote(arguments.host, arguments.remote_shell, arguments.interface) \
        if arguments.host else None
    chosen = 0
    for name in arguments.suites:
        suite = SUITES[name]
        rows = [row for row in suite.rows(arguments.sizes)
                if any(fnmatch.fnmatch(row.case, case) for case in arguments.cases.split(","))]
        chosen += len(rows)
        if arguments.list:
            print(f"{name}: {' '.join(dict.fromkeys(row.case for row in rows))}")
        elif rows:
            setup = Setup(measure, arguments.libfabric, arguments.ucx_perftest,
                          arguments.ms or suite.budget_ms, arguments.one_buffer, remote)
            turns = arguments.turns or suite.turns
            print(f"# {name}: {turns} turns of {setup.budget_ms} ms; {describe_machine(setup)}")
            if arguments.both:
                contest.play_both(rows, setup, turns, arguments.both)
                continue
            for row in within_reach(rows, remote, measure) if remote else rows:
                contest.report(row, contest.play(row, setup, turns))
    if not chosen:
        sys.exit(f"no case matches {arguments.cases}")
    if not arguments.list:
        print(f"# {contest.met} targets met, {contest.missed} missed, {contest.unjudged} not "
              f"judged; {contest.failed} runs failed")
    return 1 if contest.failed else 0


if __name__ == "__main__":
    sys.exit(main())
