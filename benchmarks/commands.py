"""Time each command, and the Python function under it, on any data and model.

    python benchmarks/commands.py DATA --model MODEL [--only repair,audit] [--functions]

A MODEL that is not a folder is first trained for one epoch. A function is timed in a new process, after its imports.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from timing import hardware, one_pass, timed

COMMANDS = ("train", "audit", "repair", "compare", "evaluate", "predict")
OPTIONS = {"train": {"epochs": 1}, "compare": {"methods": "dac,dfr", "seeds": 1}}


def call(name: str, data: str, options: dict) -> None:
    import unspur

    function, started = getattr(unspur, name), time.perf_counter()
    function(data, **options)
    print(time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--model", required=True)
    parser.add_argument("--only", default=",".join(COMMANDS))
    parser.add_argument("--functions", action="store_true")
    given = parser.parse_args()
    model, names, lines = given.model, given.only.split(","), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in dict.fromkeys(names if Path(model).is_dir() else ["train", *names]):

            def options(folder: str, name: str = name, model: str = model) -> dict:
                out = {} if name in ("evaluate", "predict") else {"out": f"{scratch}/{folder}"}
                return {"model": model, **out, **OPTIONS.get(name, {})}

            run = timed("-m", "unspur", name, given.data, *(f"--{key}={each}" for key, each in options(name).items()))
            job = json.dumps([name, given.data, options(f"{name}-function")])
            function = f"{float(timed(__file__, '--call', job).output):8.1f} s as a function" if given.functions else ""
            record = Path(scratch, name, "results.json")
            stages = json.loads(record.read_bytes())["seconds"] if record.exists() else {}
            lines.append((name, run, function, ", ".join(f"{key} {each:.1f}" for key, each in stages.items())))
            model = model if Path(model).is_dir() else f"{scratch}/train/model"
        seconds = one_pass(given.data, Path(model), most_batches=8)
    print(f"One pass takes {seconds:.1f} s on {hardware()}.")
    for name, run, function, stages in lines:
        print(f"{name:<9}{run.seconds:8.1f} s{run.seconds / seconds:7.2f} passes{run.peak:6.2f} GB{function}  {stages}")


if __name__ == "__main__":
    call(*json.loads(sys.argv[2])) if sys.argv[1:2] == ["--call"] else main()
