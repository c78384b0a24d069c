"""Measure `unspur repair` on any data: accuracy, passes per stage, and peak memory.

    python benchmarks/repair.py DATA --model MODEL [--seeds 3] [any other option of unspur repair]

A pass is the time of one plain eager fp32 PyTorch forward pass over the decoded training images, in batches of 64,
measured in the same run. Each repair is the whole command in a process of its own. Needs Linux or macOS.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COLUMNS = ("path", "label", "group", "split")


def run_repair(arguments: list[str], out: Path) -> dict:
    started = time.perf_counter()
    command = [sys.executable, "-m", "unspur", "repair", *arguments, "--out", str(out)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit("The repair failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return json.loads((out / "results.json").read_bytes()) | {"wall": seconds, "peak": peak}


def time_one_pass(data: str, columns: dict[str, str], model: Path, results: dict) -> tuple[float, str]:
    """The seconds that a pass takes, and the hardware's name."""
    # Imported only after the repairs, since a child's peak memory starts from its parent's.
    import torch

    from unspur.data.layouts import read_data
    from unspur.engine.runner import Engine
    from unspur.models.files import load
    from unspur.tracker import Tracker

    classifier, device = load(model).classifier, torch.device(results["settings"]["device"])
    sources = [row.source for row in read_data(data, columns).part("train")][: results["data"]["counts"]["train"]]
    decoder, network = Engine(classifier, device, Tracker()), classifier.network.to(device)
    times = []
    with torch.no_grad():
        for indices in torch.arange(len(sources)).split(64):
            (images,) = decoder.stream(sources, [indices])
            images = images.contiguous()
            if not times:
                network(images).cpu()
            started = time.perf_counter()
            network(images).cpu()
            times.append(time.perf_counter() - started)
    cpu = torch.cpu.get_capabilities()
    vnni = "with" if cpu.get("avx512_vnni") or cpu.get("avx_vnni") else "without"
    name = f"{cpu.get('cpu_name')}, {torch.get_num_threads()} threads, {vnni} VNNI"
    return sum(times), torch.cuda.get_device_name(device) if device.type == "cuda" else name


def report(runs: list[dict], one_pass: float) -> None:
    def line(title: str, values: list[float], style: str = ".2f") -> None:
        print(f"{title:<30}" + "".join(f"{value:>9{style}}" for value in [*values, statistics.mean(values)]))

    print(" " * 30 + "".join(f"{'seed ' + str(run['seed']):>9}" for run in runs) + f"{'mean':>9}")
    for when in ("before", "after"):
        line(f"Worst group {when}", [run[when]["worst_group"]["accuracy"] for run in runs], ".1%")
        line(f"Plain average {when}", [run[when]["averages"]["plain"] for run in runs], ".1%")
    for stage in runs[0]["seconds"]:
        line(f"Passes: {stage}", [run["seconds"].get(stage, 0) / one_pass for run in runs])
    line("Passes: start-up and exit", [(run["wall"] - sum(run["seconds"].values())) / one_pass for run in runs])
    line("Passes: whole command", [run["wall"] / one_pass for run in runs])
    line("Seconds: whole command", [run["wall"] for run in runs], ".1f")
    line("Peak memory, GB", [run["peak"] / 1e9 for run in runs])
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
        one_pass, hardware = time_one_pass(options.data, columns, Path(scratch, "0", "model"), runs[0])
    print(f"\nOne pass takes {one_pass:.1f} s on {hardware}. Scored on {runs[0]['scored_on']}.")
    report(runs, one_pass)


if __name__ == "__main__":
    main()
