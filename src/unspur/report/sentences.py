"""What a repair comes to, in the words that the terminal, the page and the model card share."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unspur.runs.results import RepairResult

CANDIDATES = {
    "dac": "Fitted on training images and composites",
    "dac+groups": "The same, with validation images",
    "dac+detector": "DaC and a head that weighs the inferred groups alike, less what shortcut remains",
    "dfr": "Fitted on equally many validation images of each group",
    "ridge": "Fitted on all validation images, with the groups weighted equally",
    "evals": "Fitted on the easiest and the hardest validation images",
    "balanced": "The control",
    "original": "The starting model",
    "fine-tuned": "The whole network, trained further",
}
_KEPT_BECAUSE = {
    "no shortcut found": (
        "These images did not show a shortcut, which does not clear the model. Validation may share training's bias, "
        "and a shortcut that no image contradicts, or one that lies on the object, cannot show."
    ),
    "no minority images": (
        "The model's answer follows what lies outside the object. But no images were found in which that contradicts "
        "the label, so it may be the class itself. Validation may well share training's bias."
    ),
    "too few minority images": (
        "Validation may share training's bias: only {minority_images} of its images seem to go against it. They are "
        "too few to prove a repair, and the other evidence did not settle it. That does not clear the model."
    ),
    "no gain": (
        "No repair surely raised the worst group of validation. Either the model does not lean on these groups, or "
        "its features show nothing better. A bias that validation shares with training would not show."
    ),
    "no teacher": (
        "No teacher could label the photos, for the reason that the notes give, and the labelled images alone bore "
        "out no repair. Validation may share training's bias."
    ),
    "nothing to learn": (
        "The model agrees with the teacher on {student[agreement_before]:.0%} of the unlabelled photos, and no new "
        "last layer surely did better without failing on validation."
    ),
}


def percent(accuracy: float | None) -> str:
    return "n/a" if accuracy is None else f"{accuracy:.1%}"


def points(change: float) -> str:
    return f"{100 * change:+.1f}".replace("-0.0", "+0.0")


def conclusion(result: "RepairResult") -> str:
    evidence, measured = result.evidence, result.measured
    if result.after.at_chance:
        return "Do not ship this model: it does no better than chance."
    if result.advice == "original kept":
        return "The original model is kept, since no repair was shown to beat it."
    if measured is None:
        if result.disagreement and result.disagreement.count:
            return "Unverified: nothing has measured the gain yet. Labels for a few of the unlabelled photos would."
        return "Unverified: too few held-out images have groups, so nothing measured whether the shortcut is gone."
    if measured.on == "photos":
        subject, change = "accuracy on photos like the unlabelled ones", f"by {100 * measured.gain.value:.1f} points"
    elif evidence:
        subject, change = "the worst group", _from_to(evidence.before.worst.accuracy, evidence.after.worst.accuracy)
    else:
        subject, change = "accuracy on the test images", _from_to(result.before.plain, result.after.plain)
    if result.outcome == "not improved":
        went = "changed" if measured.on == "photos" else "went"
        return f"Do not ship this model. The repair did not beat the starting model: {subject} {went} {change}."
    if result.advice == "do not ship":
        return (
            f"Do not ship this model yet. {subject.capitalize()} rose {change}, but a gain of that size could be noise."
        )
    return f"{subject.capitalize()} rose {change}, which is more than noise explains."


def why_kept(result: "RepairResult") -> list[str]:
    because = result.selection.get("kept_because")
    return [_KEPT_BECAUSE[because].format_map(result.selection)] if because else []


def teaching(result: "RepairResult") -> list[str]:
    """What an encoder did, and what it changed on the unlabelled photos."""
    said, teacher, student = [], result.selection.get("teacher"), result.selection.get("student")
    if result.costs:
        old, new = result.costs
        said.append(
            f"This is not a drop-in: {new.architecture} takes the place of {old.architecture}, with its own "
            f"preprocessing. It has {new.megabytes:.0f} MB against {old.megabytes:.0f}, and takes "
            f"{new.milliseconds:.1f} ms an image here against {old.milliseconds:.1f}."
        )
    if teacher:
        names = f", and the class names make up {teacher['names_weight']:.0%} of its answer"
        said.append(
            f"A head on {teacher['encoder']} gets {percent(teacher['accuracy'])} on validation"
            f"{names * (teacher['names_weight'] >= 0.005)}."
            + (f" It labelled {student['photos']} of your photos." if student else "")
        )
    if found := result.disagreement:
        said.append(
            f"Old and new disagree on {found.count} of the {found.images} photos that were kept out of the fit."
        )
        if found.labelled:
            said.append(f"You labelled {found.labelled} of those: {found.fixed} are fixed, and {found.broken} broken.")
    return said


def _from_to(before: float, after: float) -> str:
    return f"from {percent(before)} to {percent(after)}"


def sizes_of_change(result: "RepairResult") -> list[str]:
    if result.advice == "original kept":
        return []
    gains = [("Average accuracy", result.reported.average_gain)]
    gains = [("Worst group", result.evidence.gain), *gains] if result.evidence else gains
    if result.disagreement and result.disagreement.gain:
        gains.insert(0, ("Accuracy on photos like the unlabelled ones", result.disagreement.gain))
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
    elif "student" not in winners and (
        chosen := selection.get("network", {}).get("best") or (len(winners) == 1 and selection.get(winners[0]))
    ):
        said.append(f"Chosen: {', '.join(f'{name} {value}' for name, value in chosen.items())}.")
    return said + own_masks(result)


def own_masks(result: "RepairResult") -> list[str]:
    """How the user's masks did beside the others."""
    tried = result.selection.get("dac", {}).get("decomposers", {})
    scores = {name: each["score"] for name, each in tried.items() if each["score"] is not None}
    if "own" not in scores:
        return []
    own, best = scores.pop("own"), max(scores, key=scores.__getitem__, default=None)
    said = f"With your masks, DaC's best head scored {percent(own)} on validation"
    if best is None:
        return [f"{said}."]
    return [f"{said}, against {percent(scores[best])} with {best} masks. --set masks=own composes with yours alone."]


def assumptions(result: "RepairResult") -> list[str]:
    """What a repair without groups took on trust, and how to check it."""
    if not result.selection["groups_inferred"]:
        return []
    said, teacher = [], result.selection.get("teacher")
    composed = result.selection.get("fine_tuning", {}).get("masks")
    by_teacher_alone = teacher and not (teacher["balances_groups"] or composed or result.advice == "original kept")
    if (dac := result.selection.get("dac")) and not by_teacher_alone:
        if not result.settings["looks_at"]:
            finder = {"own": "your masks mark", "foreground": "DINOv2 finds"}.get(dac["anchor"], "the model looks at")
            said.append(f"With no groups to go by, the object was assumed to be the core, and to be what {finder}.")
        said.append("readings.png shows those masks, and both readings of the model's own; --looks-at picks one.")
    if result.validation.after.plain < result.validation.before.plain:
        said.append(
            "The plain average falls where the shortcut usually agrees with the label, as a repair gives up its help."
        )
    return said
