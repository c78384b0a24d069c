"""An audit's findings in plain sentences."""

from unspur.auditing.findings import Findings, Ground
from unspur.auditing.gaps import LEAST_IMAGES, AttributeFinding
from unspur.auditing.intervention import Anchor, Basis, Intervention
from unspur.auditing.swaps import Region, Swap

_OPENINGS = {"shortcut": "Shortcut", "none found": "None found", "cannot tell": "Cannot tell"}
_WITHOUT_EVIDENCE: dict[Ground, str] = {
    "no unseen images": "none of these images is known to be new to the model, and it may know the rest by heart",
    "near chance": "the model does no better than guessing on these images",
    "nothing to swap": "there are no groups to compare, and too few images that parts can be swapped between",
}
_REGIONS: dict[Region, str] = {
    "background": "what lies outside the object",
    "mark": "a small spot outside the object",
    "focus": "the part that the model looks at most",
    "colour": "the image's overall colour",
}
_OBJECTS: dict[Anchor, str] = {
    "masks": "what your masks mark",
    "foreground": "what DINOv2 finds",
    "attention": "what the model looks at, as you said",
}
_BASES: dict[Basis, str] = {
    "outside": "the model's answer follows {region}",
    "told": "the model's answer follows {region}, which you say is a shortcut",
    "object": "the model's answer stays with the object when its surroundings are swapped",
    "no anchor": "without groups, masks or DINOv2, nothing says which part of an image is the object",
    "wrong object": "the answer follows {region}, but that object hardly tells the class, so it may be the wrong one",
    "no edge": "the answer follows {region}, but that shows the class as the object does, so it may be more of it",
    "unclear": "swapping {region} changes too few answers to show a shortcut, and does not rule one out",
    "small focus": "one small spot decides the answer, and it may be the object's telling feature or a mark on it",
    "colour": "the answer may follow {region}, which can belong to the class or be a shortcut",
    "firm errors": "the surroundings do not sway the model, but its firm errors suggest a shortcut or wrong labels",
}


def conclusion(findings: Findings) -> str:
    leading, intervention = findings.leading, findings.intervention
    if findings.ground == "intervention" and intervention:
        reason = _basis(intervention)
    elif findings.ground == "groups" and leading:
        names = [each.name for each in findings.attributes if each.basis == leading.basis]
        named = (" or " if leading.basis == "no gap" else " and ").join(map(repr, names))
        reason = {
            "gap": f"within a class, the model's accuracy depends on {named}",
            "no gap": f"within each class, no value of {named} is much less accurate than another",
            "harder group": f"accuracy differs by {named}, but in every class alike, as if some images were harder",
            "unclear gap": f"accuracy differs by {named}, but perhaps by too little to matter",
            "too few": f"some groups of {named} have too few images to show a shortcut or to rule one out",
        }[leading.basis]
    else:
        reason = _WITHOUT_EVIDENCE[findings.ground]
    return f"{_OPENINGS[findings.verdict]}: {reason}."


def evidence(findings: Findings) -> list[str]:
    sentences = [_attribute(each) for each in findings.attributes]
    if findings.intervention and not findings.shows_swaps:
        sentences.append("Swapping parts between images settled nothing further.")
    elif intervention := findings.intervention:
        sentences.append(_swap(intervention.swaps[0]))
        if intervention.verdict == "shortcut" and findings.verdict == "none found":
            sentences.append(f"So {_basis(intervention)}, which may be a shortcut that the groups do not describe.")
        if intervention.anchor:
            sentences.append(f"The object is taken to be {_OBJECTS[intervention.anchor]}.")
    return sentences


def where_it_looks(findings: Findings) -> str | None:
    if findings.intervention is None:
        return None
    looks = findings.intervention.looks
    peak = "The model has no one place in the image that it usually looks at."
    if looks.peak:
        row, column = (int(3 * position) for position in looks.peak)
        place = " ".join(filter(None, (("top", "", "bottom")[row], ("left", "", "right")[column]))) or "centre"
        peak = f"Averaged over the images, the model looks hardest at the {place}."
    if looks.on_object is None or not findings.shows_swaps:
        return peak
    share = f"{looks.on_object:.0%} of the model's attention is on the object"
    return f"{share}, which fills {looks.object_area:.0%} of an image. {peak}"


def what_is_at_risk(findings: Findings) -> str | None:
    if findings.at_risk is None:
        return None
    lost = f"About {_points(findings.at_risk)} points of accuracy are at risk"
    if findings.ground == "groups" and findings.leading:
        weak = findings.leading.gaps[0].weak
        return f"{lost}, on images of {weak.label!r} whose {findings.leading.name!r} is {weak.group!r}."
    return f"{lost}, on images where that part suggests another class."


def advice(findings: Findings) -> str:
    """What leads up to the next command."""
    if findings.verdict == "shortcut":
        return "To repair the model:"
    if findings.verdict == "none found":
        return (
            "This check gives no reason to repair the model, though it cannot see a bias that these images share with "
            "training. To score it:"
        )
    if findings.ground == "near chance":
        return "Check the weights, --classes, --image-size, --mean and --std, and score the model again:"
    if needs_images(findings):
        which = "of the rarer groups " if findings.ground == "groups" else ""
        return f"Add images {which}that the model has not seen, in a val folder or with the split val, and audit again:"
    if findings.ground == "groups":
        return "A repair keeps the original model unless it can beat it:"
    return (
        "Groups would settle it. A repair lists the images most worth tagging, and keeps a model that it cannot beat. "
        "If you have photos from where the model will be used, add --unlabelled and their folder:"
    )


def needs_images(findings: Findings) -> bool:
    thin = findings.ground == "groups" and findings.leading is not None and findings.leading.basis == "too few"
    return thin or findings.ground in ("no unseen images", "nothing to swap")


def _basis(intervention: Intervention) -> str:
    return _BASES[intervention.basis].format(region=_REGIONS[intervention.swaps[0].region])


def _attribute(finding: AttributeFinding) -> str:
    if not finding.gaps:
        return f"{finding.name!r} divides no class, so there is no gap to test."
    gap = finding.gaps[0]
    if finding.basis == "no gap":
        return f"By {finding.name!r}, no gap is shown, and one of over {_points(gap.at_most)} points is ruled out."
    strong, weak = (
        f"{each.accuracy:.1%} of {each.count} images with {each.group!r}" for each in (gap.strong, gap.weak)
    )
    thin = f" A group under {LEAST_IMAGES} images proves nothing." if gap.thin else ""
    return (
        f"By {finding.name!r}, the class {gap.weak.label!r} is right in {strong} and {weak}: a gap of "
        f"{_points(gap.size)} points, most likely {_points(gap.interval[0])} to {_points(gap.interval[1])}.{thin}"
    )


def _swap(swap: Swap) -> str:
    at_random = "" if swap.random is None else f", and a random region of that size changed {swap.random}"
    return (
        f"Taking {_REGIONS[swap.region]} from an image of another class changed {swap.changed} of {swap.count} right "
        f"answers. Taking it from the same class changed {swap.same_class}{at_random}."
    )


def _points(share: float) -> int:
    return round(100 * share)
