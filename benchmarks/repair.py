"""Measure `unspur repair` on any data: accuracy, passes per stage, and peak memory.

    python benchmarks/repair.py DATA --model MODEL [--seeds 3] [any other option of unspur repair]

Each repair is the whole command in a process of its own, and the pass is timed in the same run.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from timing import hardware, one_pass, timed

COLUMNS = ("path", "label", "group", "split")


def run_repair(arguments: list[str], out: Path) -> dict:
    run = timed("-m", "unspur", "repair", *arguments, "--out", out)
    return json.loads((out / "results.json").read_bytes()) | {"wall": run.seconds, "peak": run.peak}


def report(runs: list[dict], unit: float) -> None:
    def line(title: str, values: list[float], style: str = ".2f") -> None:
        print(f"{title:<30}" + "".join(f"{value:>9{style}}" for value in [*values, statistics.mean(values)]))

    print(" " * 30 + "".join(f"{'seed ' + str(run['seed']):>9}" for run in runs) + f"{'mean':>9}")
    for when in ("before", "after"):
        line(f"Worst group {when}", [run[when]["worst_group"]["accuracy"] for run in runs], ".1%")
        line(f"Plain average {when}", [run[when]["averages"]["plain"] for run in runs], ".1%")
    for stage in runs[0]["seconds"]:
        line(f"Passes: {stage}", [run["seconds"].get(stage, 0) / unit for run in runs])
    line("Passes: start-up and exit", [(run["wall"] - sum(run["seconds"].values())) / unit for run in runs])
    line("Passes: whole command", [run["wall"] / unit for run in runs])
    line("Seconds: whole command", [run["wall"] for run in runs], ".1f")
    line("Peak memory, GB", [run["peak"] for run in runs])
    for run in runs:
        selection = run["selection"]
        print(f"Seed {run['seed']}:", *(selection.get(key, "") for key in ("winners", "precision")))
        if dac := selection.get("dac"):
            print("   ", dac["best"], list(dac["decomposers"]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=3)
    for role in COLUMNS:
        parser.add_argument(f"--{role}-column", dest=role)
    options, others = parser.parse_known_args()
    columns = {role: getattr(options, role) for role in COLUMNS if getattr(options, role)}
    others += [f"--{role}-column={name}" for role, name in columns.items()]
    with tempfile.TemporaryDirectory() as scratch:
        runs = [run_repair([options.data, *others, f"--seed={n}"], Path(scratch, str(n))) for n in range(options.seeds)]
        seconds = one_pass(options.data, Path(scratch, "0", "model"), columns)
    print(f"\nOne pass takes {seconds:.1f} s on {hardware()}. Scored on {runs[0]['scored_on']}.")
    report(runs, seconds)


if __name__ == "__main__":
    main()
