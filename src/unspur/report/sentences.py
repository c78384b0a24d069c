"""What a repair comes to, in the words that the terminal, the page and the model card share."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unspur.runs.results import RepairResult

CANDIDATES = {
    "dac": "Fitted on training images and composites",
    "dac+groups": "The same, with validation images",
    "dfr": "Fitted on equally many validation images of each group",
    "ridge": "Fitted on all validation images, with the groups weighted equally",
    "evals": "Fitted on the easiest and the hardest validation images",
    "balanced": "The control",
    "original": "The starting model",
    "fine-tuned": "The whole network, trained on composites",
}


def percent(accuracy: float | None) -> str:
    return "n/a" if accuracy is None else f"{accuracy:.1%}"


def points(change: float) -> str:
    return f"{100 * change:+.1f}".replace("-0.0", "+0.0")


def conclusion(result: "RepairResult") -> str:
    evidence = result.evidence
    if result.after.at_chance:
        return "Do not ship this model: it does no better than chance."
    if result.advice == "original kept":
        return "The original model is kept, since no repair was shown to beat it."
    if evidence is None:
        return "Unverified: too few held-out images have groups, so nothing measured whether the shortcut is gone."
    change = f"from {percent(evidence.before.worst.accuracy)} to {percent(evidence.after.worst.accuracy)}"
    if result.outcome == "not improved":
        return f"Do not ship this model. The repair did not beat the starting model: the worst group went {change}."
    if result.advice == "do not ship":
        return f"Do not ship this model yet. The worst group rose {change}, but a gain of that size could be noise."
    return f"The worst group rose {change}, which is more than noise explains."


def sizes_of_change(result: "RepairResult") -> list[str]:
    if result.advice == "original kept":
        return []
    gains = [("Average accuracy", result.reported.average_gain)]
    gains = [("Worst group", result.evidence.gain), *gains] if result.evidence else gains
    said = [
        f"{name}: {points(gain.value)} points (95% interval {points(gain.low)} to {points(gain.high)})."
        for name, gain in gains
    ]
    before, after = result.before.train_weighted, result.after.train_weighted
    if before is not None and after is not None and result.after.grouped:
        said.append(f"Average accuracy on images mixed as in training: {points(after - before)} points.")
    return said


def choice(result: "RepairResult") -> list[str]:
    selection = result.selection
    winners, tuned = selection["winners"], selection.get("fine_tuning", {}).get("kept")
    winner = winners[0] if len(winners) == 1 else f"the mean of {', '.join(winners)}"
    said = [
        f"Winner: {winner}{', on the fine-tuned backbone' if tuned and winners != ['fine-tuned'] else ''}.",
        f"Rule: {selection['rule']}.",
        f"Labels that fitted it: {result.labels_used['fitting']}. That chose it: {result.labels_used['selection']}.",
    ]
    if any(name.startswith("dac") for name in winners):
        best = selection["dac"]["best"]
        reading = "" if best["decomposer"] in ("own", "foreground") else f", read as the {best['looks_at']}"
        share = "" if best["q"] is None else f", q {best['q']:g}"
        said.append(f"DaC's first head: {best['decomposer']} masks{reading}, alpha {best['alpha']:g}{share}.")
    elif chosen := selection.get("network", {}).get("best") or (len(winners) == 1 and selection.get(winners[0])):
        said.append(f"Chosen: {', '.join(f'{name} {value}' for name, value in chosen.items())}.")
    return said


def assumptions(result: "RepairResult") -> list[str]:
    """What a repair without groups took on trust, and how to check it."""
    if not result.selection["groups_inferred"]:
        return []
    said = []
    if dac := result.selection.get("dac"):
        if not result.settings["looks_at"]:
            finder = {"own": "your masks mark", "foreground": "DINOv2 finds"}.get(dac["anchor"], "the model looks at")
            said.append(f"With no groups to go by, the object was assumed to be the core, and to be what {finder}.")
        if dac["basis"] == "no shortcut found":
            said.append("Nothing outside that core behaved like a shortcut.")
        said.append("readings.png shows both readings of the masks, and --looks-at picks one.")
    if result.validation.after.plain < result.validation.before.plain:
        said.append(
            "The plain average falls where the shortcut usually agrees with the label, as a repair gives up its help."
        )
    said.append(
        "To check the result, fill in the group column of to_tag.csv, and run again with --groups and that file."
    )
    return said
