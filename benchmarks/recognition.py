"""False matches by kind of face, and misses beside plain InsightFace.

Usage: recognition.py DATA rates|kinds|misses|relatives [FACES] [--photos DIR] [OPTIONS]

DATA is what figures/datasets.py wrote. DIR has a folder of photos for each person, as LFW has;
`kinds` makes night frames of them. For `relatives`, name --modules that were fitted without FIW.
The last line is JSON.
"""

import argparse
import csv
import json
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from damage import KINDS, NIGHTS, night_frame

from aspecd_fr import Gallery, Protector
from aspecd_fr.faces.engine import Job, load_engine
from aspecd_fr.protection.protector import score_shifts
from aspecd_fr.readers.tables import read_table
from aspecd_fr.templates import unit
from aspecd_fr.thresholds.rates import lifted
from aspecd_fr.training.labels import demographic_groups, read_labelled
from aspecd_fr.training.spoiling import spoil

TRUE_RATE = 1e-4


def margins(protector, raw, from_protected=False, fmr=None):
    """For every pair: its score less its threshold, as `verify` decides."""
    protected = protector(raw)
    score_shift = score_shifts(protector.modules, protected if from_protected else raw)
    threshold = lifted(
        protector.judge(0, 0, fmr).threshold, (score_shift[:, None] + score_shift) / 2
    )
    return np.asarray(protected) @ np.asarray(protected).T - threshold


def pairs(scores, people):
    same, upper = people[:, None] == people, np.triu(np.ones(scores.shape, bool), 1)
    return scores[upper & ~same], scores[upper & same]


def search(protector, people, enrolled, probes):
    with (
        tempfile.TemporaryDirectory() as work,
        Gallery(Path(work, "g"), modules=protector.modules) as gallery,
    ):
        gallery.enroll_templates(people, enrolled, protector.suppress)
        return [match.person for match in gallery.search_templates(probes, top=1)]


def load(data, part):
    stem = data / "templates/w600k_mbf" / part
    return read_labelled(np.load(f"{stem}.npy"), f"{stem}.csv", [])


def dev(data):
    faces = load(data, "dev")
    return {source: faces.take(faces.sources == source) for source in np.unique(faces.sources)}


def rates(data, protector):
    """False matches between people of one gender and ethnicity, as a share of the rate asked."""
    results = {}
    for fmr in (1e-2, 1e-3, 1e-4, 1e-5):
        results[fmr] = {"threshold": protector.judge(0, 0, fmr).threshold}
        for name, faces in dev(data).items():
            groups = demographic_groups(faces)
            alike = (groups[:, None] == groups) & (faces.people[:, None] != faces.people)
            matched = margins(protector, faces.templates, fmr=fmr)[alike] >= 0
            results[fmr][name] = round(matched.mean() / fmr, 2)
    return results


def kinds_of_face(data, count, photos):
    """Each kind's raw templates, one a person."""
    with (data / "crops/dev.csv").open() as file:
        rows = list({row["person"]: row for row in csv.DictReader(file)}.values())
    archive, embed = zipfile.ZipFile(data / "crops/dev.zip"), load_engine().embed

    def crops(ages):
        chosen = [row for row in rows if row["age"] in ages][:count]
        return [cv2.imdecode(np.frombuffer(archive.read(r["file"]), "u1"), 1) for r in chosen]

    yield from ((f"aged {age}", embed(crops([age]))) for age in ("0-2", "3-9", "10-19"))
    adults, chance = crops(["20-29", "30-39", "40-49", "50-59"]), np.random.default_rng(0)
    for name, kind in (("grainy", 902), ("pixelated", 905), ("masked", 912), ("covered", 914)):
        yield name, embed([spoil(face, kind) for face in adults])
    for kind in KINDS:
        yield kind.__name__, embed([np.uint8(kind(face, chance).clip(0, 255)) for face in adults])
    portraits = [min(folder.iterdir()) for folder in sorted(photos.iterdir())] if photos else []
    for name, settings in NIGHTS.items() if portraits else ():
        frames = (night_frame(cv2.imread(str(p)), chance, *settings) for p in portraits[:count])
        found = load_engine().analyse(Job(frame.tobytes()) for frame in frames)
        yield name, [own.faces[0].template for own in found if own.faces]


def kinds(data, protector, count, photos):
    adults = dev(data)["utkface"]
    old = np.quantile(pairs(adults.templates @ adults.templates.T, adults.people)[0], 1 - TRUE_RATE)
    new, results = protector.equivalent_threshold(old), {}
    print("false matches in 10,000: plain InsightFace; a fixed threshold; an adaptive one, from")
    print("raw and from protected templates. Then strangers who are named, in 1,000 searches.")
    for name, raw in kinds_of_face(data, count, photos):
        raw, people = unit(np.array(raw)), np.arange(len(raw))
        protected, half = np.asarray(protector(raw)), len(raw) // 2
        scores = raw @ raw.T - old, protected @ protected.T - new
        scores += margins(protector, raw), margins(protector, raw, from_protected=True)
        results[name] = [1e4 * np.mean(pairs(own, people)[0] >= 0) for own in scores]
        named = search(protector, people[:half], raw[:half], raw[half:])
        results[name].append(1e3 * np.mean([person is not None for person in named]))
        print(f"{name:14}{len(raw):5}" + "".join(f"{value:9.1f}" for value in results[name]))
    return results


def misses(data, protector):
    """Plain InsightFace gets the threshold that gives it the same false matches on those people."""
    public = load(data, "lfw")
    public = public.take(np.argsort(public.people, kind="stable"))
    lfw, names, results = public.templates, public.people, {}
    sets = {name: (faces.templates, faces.people) for name, faces in dev(data).items()}
    for name, (raw, people) in (sets | {"lfw": (lfw, names)}).items():
        strangers, genuine = pairs(margins(protector, raw), people)
        rate, plain = np.mean(strangers >= 0), pairs(raw @ raw.T, people)
        missed = np.mean(genuine < 0), np.mean(plain[1] < np.quantile(plain[0], 1 - rate))
        results[name] = [rate, *missed]
        print(f"{name:9} false matches {rate:.1e}; missed {missed[0]:.1%}, plain {missed[1]:.1%}")

    people, first, counts = np.unique(names, return_index=True, return_counts=True)
    people, first = people[counts > 1], first[counts > 1]
    inside = np.arange(len(people)) % 2 == 0
    named = np.array(search(protector, people[inside], lfw[first[inside]], lfw[first + 1]), object)
    scores = lfw[first + 1] @ lfw[first[inside]].T
    strangers = pairs(lfw @ lfw.T, names)[0]
    plain = np.mean(scores[inside].diagonal() > np.quantile(strangers, 1 - 1e-3 / inside.sum()))
    wrong = sum(person is not None for person in named[~inside])
    results["search"] = [np.mean(named[inside] == people[inside]), plain, wrong]
    print(
        f"search of {inside.sum()}: {results['search'][0]:.1%} named, plain {plain:.1%}; "
        f"{wrong} of {(~inside).sum()} strangers"
    )
    return results


def relatives(data, protector):
    """How often relatives in FIW match. Raw templates get as many false matches among others."""
    faces = load(data, "more")
    table = read_table(data / "templates/w600k_mbf/more.csv", ["family"])
    families = np.array(table.columns["family"])[faces.sources == "fiw"]
    faces = faces.take(faces.sources == "fiw")
    family, gender, person = (
        (numbers := np.unique(column, return_inverse=True)[1])[:, None] == numbers
        for column in (families, faces.labels["gender"], faces.people)
    )
    protected, raw = margins(protector, faces.templates), faces.templates @ faces.templates.T
    rate = np.mean(protected[~family] >= 0)
    raw -= np.quantile(raw[~family], 1 - rate)
    kin = {"one gender": family & ~person & gender, "other": family & ~person & ~gender}
    return {"unrelated": rate} | {
        name: {"protected": np.mean(protected[own] >= 0), "raw": np.mean(raw[own] >= 0)}
        for name, own in kin.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=["rates", "kinds", "misses", "relatives"])
    parser.add_argument("faces", nargs="?", type=int, default=600)
    parser.add_argument("--modules")
    parser.add_argument("--suppress")
    parser.add_argument("--privacy")
    parser.add_argument("--photos", type=Path)
    args = parser.parse_args()
    own = Protector(args.suppress, modules=args.modules, privacy=args.privacy)
    measure = {"rates": rates, "misses": misses, "relatives": relatives}
    measure["kinds"] = partial(kinds, count=args.faces, photos=args.photos)
    print(json.dumps(measure[args.part](args.data, own), default=float))
