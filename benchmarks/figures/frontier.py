"""Leakage against misses, for the three privacy levels and the published methods.

Every method is fitted to the same people, without AFAD. That takes torch and plugins/baselines.
The published methods' figures are kept in MODULES/frontier.json, so a second run is short.
"""

import json
from dataclasses import asdict, replace

import numpy as np
from matplotlib.figure import Figure as Picture
from public_data import TITLES, lfw_misses, load, parser_for, population, print_table, protector

from aspecd_fr import FitOptions
from aspecd_fr.audit.leakage import unbalanced_leaks
from aspecd_fr.methods.registry import find_method
from aspecd_fr.names import PRIVACIES
from aspecd_fr.templates import unit
from aspecd_fr.training.sources.embedding import joined

WITHOUT, FITTED = "afad", "fairface"
PANELS = {
    WITHOUT: "Portraits of a kind that no method has seen",
    FITTED: "People like the fitted ones",
}
# Each with its name in the literature, and its strengths. PFRNet hides one attribute only.
PUBLISHED = {
    "aspecd": ("ASPECD", (0.25, 0.5, 1, 2)),
    "pfrnet": ("PFRNet", (2, 4, 8, 16)),
    "ive": ("IVE", (1, 2, 3, 4)),
    "multi-ive": ("Multi-IVE", (0.25, 0.5, 1, 1.5, 2)),
    "csn": ("CSN", (0.5, 1, 1.5, 2)),
    "leace": ("LEACE", (1,)),
}


def point(data, populations, module):
    """The misses, and the gender AUC in each population."""
    found = {"missed": asdict(lfw_misses(data, module))}
    for people in populations:
        leaks = unbalanced_leaks(people, unit(module(people.raw)), module)[0]
        found[people.name] = asdict(leaks["gender"].auc)
    return found


def published(data, populations, kept):
    points = json.loads(kept.read_text()) if kept.exists() else {}
    faces = joined([load(data, "train"), load(data, "more")])
    faces = faces.take(faces.sources != WITHOUT)
    for name, (title, strengths) in PUBLISHED.items():
        method, own = find_method(name), points.setdefault(title, {})
        suppress = ["gender"] if name == "pfrnet" else ["gender", "ethnicity"]
        for strength in (value for value in strengths if str(value) not in own):
            module = method.fit(faces, suppress, FitOptions(strength=strength))
            own[str(strength)] = point(data, populations, module)
            kept.write_text(json.dumps(points))
    return points


def auc_at(missed, raw, points, panel):
    """A method's AUC at this miss rate, between its strengths. None if it never misses so many."""
    line = sorted((own["missed"]["value"], own[panel]["value"]) for own in [raw, *points.values()])
    return float(np.interp(missed, *zip(*line, strict=True))) if line[-1][0] >= missed else None


def draw(raw, levels, others, path):
    picture = Picture((9.6, 4.1), layout="constrained")
    for axes, (panel, title) in zip(
        picture.subplots(1, 2, sharey=True), PANELS.items(), strict=True
    ):

        def line(points, panel=panel):
            pairs = sorted((100 * own["missed"]["value"], own[panel]["value"]) for own in points)
            return zip(*pairs, strict=True)

        for (name, points), marker in zip(others.items(), "sD^vPX", strict=True):
            axes.plot(*line(points.values()), marker=marker, ms=4.5, lw=1, alpha=0.85, label=name)
        axes.plot(*line(levels.values()), "o-", color="black", lw=2.2, label="aspecd-fr")
        axes.plot(*line([raw]), "*", color="black", mfc="white", ms=13, label="raw templates")
        for level, own in levels.items():
            place = 100 * own["missed"]["value"], own[panel]["value"]
            axes.annotate(level, place, (7, 1), textcoords="offset points", weight="bold")
        axes.set(xscale="log", xlim=(0.5, 55), ylim=(0.5, 1.02), title=f"{title} ({TITLES[panel]})")
        axes.title.set_fontsize(10)
        axes.set_xticks([0.5, 1, 2, 5, 10, 20, 50])
        axes.xaxis.set_major_formatter("{x:g}%")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    picture.axes[0].set_ylabel("How well gender is read (AUC; 0.5 is guessing)")
    picture.supxlabel(
        "Genuine pairs missed, at 1 false match in 10,000 (LFW). Lower left is better.", size=10
    )
    handles, names = picture.axes[0].get_legend_handles_labels()
    picture.legend(handles[::-1], names[::-1], loc="outside right center", frameon=False)
    picture.savefig(path, dpi=150)


def main(data, modules, picture):
    populations = [population(data, source) for source in PANELS]
    populations = [replace(own, labels={"gender": own.labels["gender"]}) for own in populations]
    others = published(data, populations, modules / "frontier.json")
    raw, levels = point(data, populations, np.asarray), {}
    for level in PRIVACIES:
        own = protector(modules, WITHOUT, level)
        levels[level] = point(data, populations, own.modules.module(own.suppress))
    missed = levels["standard"]["missed"]["value"]
    rows = [["`transport`, standard", *(f"{levels['standard'][p]['value']:.2f}" for p in PANELS)]]
    for name, points in others.items():
        aucs = [auc_at(missed, raw, points, panel) for panel in PANELS]
        strongest = [min(own[panel]["value"] for own in points.values()) for panel in PANELS]
        reached = None not in aucs
        label = name if reached else f"{name}, at its strongest"
        rows.append([label, *(f"{auc:.2f}" for auc in (aucs if reached else strongest))])
    rows.append(["raw templates", *(f"{raw[panel]['value']:.2f}" for panel in PANELS)])
    header = ["method", *(TITLES[panel] for panel in PANELS)]
    print_table(f"Gender AUC where {missed:.1%} of genuine pairs are missed", header, rows)
    draw(raw, levels, others, picture)


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--picture", default="docs/frontier.png")
    main(**vars(parser.parse_args()))
