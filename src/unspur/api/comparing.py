"""`compare`: run methods by seeds on one bench, and write the table."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from unspur.api.standings import CompareResult, MethodRow, Run
from unspur.dac.readings import LooksAt
from unspur.data.images import UnreadableError
from unspur.data.layouts import DataLike, ImagesLike, PathLike
from unspur.engine.devices import pick_device, seeded
from unspur.errors import InputError, first_line
from unspur.methods.registry import METHODS
from unspur.models import files
from unspur.parallel import processes
from unspur.report.comparison import write_comparison
from unspur.report.pages import write_page
from unspur.runs.bench import Bench
from unspur.runs.descriptions import describe_data, describe_model
from unspur.runs.output import RESULTS, DiskFullError, claimed, keep_journal, replacing, staged
from unspur.runs.preflight import first_look
from unspur.runs.recipe import Inputs, Job, SettingsLike, check_inputs, plan, sets_start
from unspur.runs.results import FORMAT_VERSION, read_results
from unspur.runs.running import apply_method, save_and_score
from unspur.runs.setting_up import set_up
from unspur.tracker import Tracker, log

_RUNS = "runs"


def compare(
    data: DataLike,
    model: files.ModelLike,
    out: PathLike,
    *,
    methods: Sequence[str] | None = None,
    seeds: int = 3,
    network_seeds: int | None = None,
    looks_at: LooksAt | None = None,
    groups: PathLike | None = None,
    unlabelled: ImagesLike | None = None,
    settings: SettingsLike = None,
    preset: str | None = None,
    pretrained: files.ModelLike | None = None,
    checkpoint: PathLike | None = None,
    classes: Sequence[str] | None = None,
    image_size: int | tuple[int, int] | None = None,
    mean: files.Statistic | None = None,
    std: files.Statistic | None = None,
    columns: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
    device: str | None = None,
    progress: bool = False,
) -> CompareResult:
    """Run each method with the seeds 0 to `seeds` - 1, or `network_seeds` of them if it trains a whole network.

    By default every method runs that the data has the groups for. Runs that `out` already holds are not made again.
    """
    names = list(dict.fromkeys(methods.split(",") if isinstance(methods, str) else methods or METHODS))
    planned = plan(names, settings, preset, looks_at, columns=columns)
    if network_seeds is not None and not any(METHODS[name].trains_network for name in names):
        raise InputError("None of these methods trains a whole network; leave out --network-seeds.")
    counts = {False: seeds, True: seeds if network_seeds is None else network_seeds}
    if min(counts.values()) < 1:
        raise InputError(f"The number of seeds must be at least 1, not {min(counts.values())}.")
    inputs = Inputs.among(locals(), start_settings=planned["erm"])
    check_inputs(inputs, [METHODS[name] for name in names])
    tracker, where, folder = Tracker(progress), pick_device(device), Path(out).expanduser()
    with claimed(folder, resumes=(folder / _RUNS / ".unspur-compare").exists()), seeded(0, where):
        bench = set_up(inputs, names, where, tracker, insist=bool(methods), sets_start=sets_start(settings, names))
        (folder / _RUNS).mkdir(exist_ok=True)
        (folder / _RUNS / ".unspur-compare").touch()
        bench, start_seconds = (
            _with_start(bench, folder / _RUNS, tracker, progress) if bench.trains_first else (bench, None)
        )
        jobs = [
            Job(name, planned[name], seed, looks_at if METHODS[name].composes else None)
            for name in bench.methods
            for seed in range(counts[METHODS[name].trains_network])
        ]
        runs, failures = _run_all(bench, jobs, folder / _RUNS, tracker, progress)
        result = CompareResult(
            out=folder,
            rows=[
                MethodRow(name, [run for run in runs if run.method == name], failures.get(name))
                for name in bench.methods
            ],
            start_seconds=start_seconds,
            settings=describe_model(model, checkpoint, bench.start)
            | {"methods": bench.methods, "seeds": seeds, "network_seeds": counts[True], "device": str(where)},
            recipe={"inputs": inputs.to_dict(), "settings": {name: planned[name] for name in bench.methods}},
            data=describe_data(
                bench.data, bench.splits.train.classes, bench.splits.train, bench.splits.val, bench.splits.test
            ),
            seconds=tracker.seconds,
            notes=tracker.notes,
        )
        with replacing(folder) as staging:
            write_comparison(result, staging)
            write_page("compare", result, staging)
            result.write(staging)
    return result


def _run_all(
    bench: Bench, jobs: Sequence[Job], folder: Path, tracker: Tracker, progress: bool
) -> tuple[list[Run], dict[str, str]]:
    """The quick methods go first. One that fails does not stop the others, and is tried again on resuming."""
    homes = [folder / f"{job.method}-seed{job.seed}-{bench.key(job)}" for job in jobs]
    made = processes.from_leader(lambda: [(home / RESULTS).exists() for home in homes])
    waiting = [(job, home) for job, home, done in zip(jobs, homes, made, strict=True) if not done]
    if len(waiting) < len(jobs):
        log.info("%d of the %d runs are already made.", len(jobs) - len(waiting), len(jobs))
    if waiting:
        first_look(bench.task(waiting[0][0], tracker), bench.data, bench.splits.val)
    failures = {}
    for number, (job, home) in enumerate(sorted(waiting, key=lambda each: each[0].declared.trains_network), 1):
        log.info("Run %d of %d: %s, seed %d.", number, len(waiting), job.method, job.seed)
        try:
            with staged(home) as staging:
                task = bench.task(job, Tracker(progress))
                keep_journal(task.engine.tracker, home, bench.key(job), bench.device.type)
                save_and_score(bench, task, job, apply_method(task, job), staging, home, in_full=False).write(staging)
        except DiskFullError:
            raise
        except Exception as error:  # such as a GPU's memory running out
            if processes.count() > 1 and (isinstance(error, UnreadableError) or not isinstance(error, InputError)):
                raise  # the other processes may not have met it, and would wait for this one
            if not (home / RESULTS).exists():
                cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {first_line(error)}."
                failures[job.method] = f"Seed {job.seed}: {cause}"
                tracker.note(f"{job.method} failed with seed {job.seed}: {cause}")
    runs = processes.from_leader(lambda: [Run(home, read_results(home)) for home in homes if (home / RESULTS).exists()])
    if not runs:
        raise InputError(f"Every run failed. {next(iter(failures.values()))}")
    return runs, failures


def _with_start(bench: Bench, folder: Path, tracker: Tracker, progress: bool) -> tuple[Bench, float]:
    """Train the starting model, or find it again. It is also ERM's first seed."""
    home = folder / f"start-{bench.fingerprint[:10]}"
    tracker.note(f"{bench.inputs.model} has other classes, so ERM with seed 0 makes the starting model for every seed.")
    if not (home / RESULTS).exists():
        with staged(home) as staging:
            own = Tracker(progress)
            keep_journal(own, home, bench.fingerprint, bench.device.type)
            files.save(bench.train_start(own), staging / "model")
            (staging / RESULTS).write_text(
                json.dumps({"format_version": FORMAT_VERSION, "seconds": own.seconds["training"]})
            )
    start, seconds = files.reload(bench.start, home / "model"), read_results(home)["seconds"]
    bench.shared.put((bench.start_settings, bench.inputs.start_seed), start, seconds)
    return replace(bench, start=start), seconds
