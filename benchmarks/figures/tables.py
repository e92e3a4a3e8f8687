"""The leakage and cost tables of docs/results.md, and the reference figures in the package."""

import json

import numpy as np
from public_data import (
    ATTRIBUTES,
    LEFT_OUT,
    TITLES,
    lfw_misses,
    load,
    parser_for,
    population,
    print_table,
    protector,
    with_range,
)

from aspecd_fr import Protector
from aspecd_fr.audit.enrolling import enrolled
from aspecd_fr.audit.leakage import Trials, attack_from_within, learnt_attacks, unbalanced_leaks
from aspecd_fr.audit.population import sample
from aspecd_fr.audit.recognition import error_rates
from aspecd_fr.names import PRIVACIES
from aspecd_fr.protection.reference import FIGURES
from aspecd_fr.templates import unit

FITTED = "fairface", "utkface", "bfw"
BATCHES = 300, 1500  # the first 1,500 people are enrolled, in batches of each size
PROFILES = "gender", "ethnicity", "age", "ethnicity,gender", "age,ethnicity,gender"


def leaks_of(people, own, raw=False):
    """To an attacker with one template of each person, and with all of them."""
    templates = people.raw if raw else np.asarray(own(people.raw))
    return unbalanced_leaks(people, templates, own.modules.module(own.suppress))


def one_at_a_time(people, modules):
    """The leaks of raw templates, and at each level."""
    without = people.name if people.name in LEFT_OUT else "all"
    found = {level: leaks_of(people, protector(modules, without, level)) for level in PRIVACIES}
    return {"raw": leaks_of(people, protector(modules, without), raw=True)} | found


def in_batches(data, people, own):
    """By batch size: the best AUCs without the enrolled photos, and with a quarter of them."""
    module, templates = own.modules.module(own.suppress), np.asarray(own(people.raw))
    rows, found = np.arange(max(BATCHES)), {}
    places = {row: place for place, row in enumerate(people.rows)}
    for size in BATCHES:
        stored, trials = np.empty_like(templates[rows]), Trials()
        for start in range(0, len(rows), size):
            batch = sample(load(data, "more"), people.rows[start : start + size], "", start)
            gallery = enrolled(own, batch.raw, batch.people, start)
            stored[[places[row] for row in batch.rows]] = gallery.sealed
            attack_from_within(trials, batch, gallery, module)
        scores = learnt_attacks(people, templates, people.people >= len(rows), stored, module)
        trials.add("outsider", scores, people.labels_of(rows))
        found[size] = [
            {name: max(trials.means(name, *kinds).values()) for name in people.labels}
            for kinds in (("outsider", "insider"), ("outsider", "insider", "photos"))
        ]
    return found


def print_one_at_a_time(alone):
    def row(title, found, name, side=0):
        leaks = [found[level][side][name] for level in PRIVACIES]
        raw = found["raw"][side][name]
        return [
            title,
            f"{raw.auc.value:.2f}",
            *(f"{with_range(own.auc)}; SR {own.against(raw).sr.value:.2f}" for own in leaks),
        ]

    for name in ATTRIBUTES:
        rows = [
            row(TITLES[source] + ", left out" * (source in LEFT_OUT), found, name)
            for source, found in alone.items()
            if name in found["raw"][0]
        ]
        rows.append(row("BFW, all 25 photos of a person", alone["bfw"], name, side=1))
        print_table(f"One at a time: the AUC of {name}", ["people", "raw", *PRIVACIES], rows)


def print_batches(balanced):
    rows = [
        [
            f"{TITLES[source]}, {name}",
            f"{size:,}",
            *(
                "{:.2f}; {:.2f}".format(*(own[name] for own in found[level][size]))
                for level in PRIVACIES
            ),
        ]
        for name in ATTRIBUTES
        for source, found in balanced.items()
        for size in BATCHES
        if name in found["standard"][size][0]
    ]
    title = "Balanced: the AUC without the enrolled photos; and with a quarter of them"
    print_table(title, ["left out", "batch", *PRIVACIES], rows)


def print_costs(data, modules, missed):
    hard = population(data, "bfw")
    rows = []
    for level, clear in missed.items():
        own = np.asarray if level == "raw" else protector(modules, "all", level)
        rates = error_rates(np.asarray(own(hard.raw)), hard.people)
        rows.append(
            [level, *(with_range(f, ".1%") for f in (clear, rates["fnmr@1e-2"], rates["eer"]))]
        )
    header = ["", "LFW, missed at 1 in 10,000", "BFW, missed at 1 in 100", "BFW, equal error rate"]
    print_table("The cost in recognition", header, rows)


def print_fusion(data, modules):
    """Five photos of each of BFW's people are enrolled, and the others are probes."""
    people = population(data, "bfw")
    templates, photo = np.asarray(protector(modules, "all")(people.raw)), people.photo_numbers
    five = templates[people.firsts[:, None] + np.arange(5)]
    mated = people.people[photo >= 5, None] == np.arange(people.size)
    ways = {
        "one photo": five[:, :1],
        "five, fused": unit(five.sum(1))[:, None],
        "five, kept apart": five,
    }
    rows = []
    for title, stored in ways.items():
        scores = (stored @ templates[photo >= 5].T).max(axis=1).T
        rows.append([title, f"{np.mean(scores[mated] < np.quantile(scores[~mated], 0.999)):.1%}"])
    print_table("Several photos of a person", ["stored", "missed at 1 in 1,000"], rows)


def print_profiles(data, modules, raw):
    people, names = population(data, "fairface"), [*ATTRIBUTES, "age"]
    compared = {f"`{own}`": protector(modules, "all", suppress=own) for own in PROFILES}
    compared["`ethnicity,gender`, by `aspecd`"] = Protector(
        modules=modules / "all", method="aspecd"
    )
    rows = []
    for title, own in compared.items():
        leaks = leaks_of(people, own)[0]
        rates = (f"{leaks[name].against(raw[name]).sr.value:.2f}" for name in names)
        rows.append([title, *rates, f"{lfw_misses(data, own).value:.1%}"])
    header = ["suppressed", *(f"SR {name}" for name in names), "LFW pairs missed"]
    print_table("Profiles at standard privacy, on FairFace", header, rows)


def worst(alone, sources, level, name):
    leaks = (alone[source][level][0] for source in sources)
    return round(max(own[name].auc.value for own in leaks if name in own), 2)


def reference(alone, balanced, missed, level):
    """The fields of `aspecd_fr.protection.reference.Reference`."""
    aucs = {name: {0: worst(alone, LEFT_OUT, level, name)} for name in ATTRIBUTES}
    for name in ATTRIBUTES:
        for size in BATCHES:
            found = (own[level][size][0] for own in balanced.values())
            aucs[name][size] = round(max(own[name] for own in found if name in own), 2)
    return {
        "raw_missed": round(missed["raw"].value, 3),
        "missed": round(missed[level].value, 3),
        "raw_aucs": {name: worst(alone, LEFT_OUT, "raw", name) for name in ATTRIBUTES},
        "aucs": aucs,
    }


def print_summary(alone, levels):
    def pair(figure):
        return ", ".join(f"{figure(name):.2f}" for name in ATTRIBUTES)

    def row(level, own):
        return [
            level,
            pair(lambda name: own["aucs"][name][0]),
            *(pair(lambda name, size=size: own["aucs"][name][size]) for size in BATCHES),
            pair(lambda name: worst(alone, FITTED, level, name)),
            f"{own['missed']:.1%}",
        ]

    unseen, fitted = (
        pair(lambda name, own=own: worst(alone, own, "raw", name)) for own in (LEFT_OUT, FITTED)
    )
    rows = [["raw", *[unseen] * 3, fitted, f"{levels['standard']['raw_missed']:.1%}"]]
    sizes = (f"in a batch of {size:,}" for size in BATCHES)
    header = ["", "left out, one at a time", *sizes, "like the fitted ones", "missed"]
    title = "In short: the AUC of gender and of ethnicity, in the worst population"
    print_table(title, header, rows + [row(*own) for own in levels.items()])


def main(data, modules, write_reference):
    people = {source: population(data, source) for source in (*LEFT_OUT, *FITTED)}
    alone = {source: one_at_a_time(own, modules) for source, own in people.items()}
    print_one_at_a_time(alone)
    balanced = {
        source: {
            p: in_batches(data, people[source], protector(modules, source, p)) for p in PRIVACIES
        }
        for source in LEFT_OUT
    }
    print_batches(balanced)
    missed = {"raw": lfw_misses(data, np.asarray)}
    missed |= {level: lfw_misses(data, protector(modules, "all", level)) for level in PRIVACIES}
    print_costs(data, modules, missed)
    levels = {level: reference(alone, balanced, missed, level) for level in PRIVACIES}
    print_summary(alone, levels)
    if write_reference:
        figures = {"recogniser": "w600k_mbf", "method": "transport", "levels": levels}
        FIGURES.write_text(json.dumps(figures, indent=1) + "\n")
    print_fusion(data, modules)
    print_profiles(data, modules, alone["fairface"]["raw"][0])


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--write-reference", action="store_true", help=f"replace {FIGURES.name}")
    main(**vars(parser.parse_args()))
