"""A set of photos to train on, and the classes that all such sets are labelled with."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from aspecd_fr.errors import InputError
from aspecd_fr.names import label

# Children's faces differ too much from adults' to share a population with them.
YOUNG = "babies", "children"
_AGE_GROUPS = {3: "babies", 20: "children", 30: "under 30", 50: "30-49", 130: "50+"}  # by their end
_AGE_RANGE = re.compile(r"(\d{1,3})(?:\.\d+)?(?: ?[-\u2013] ?(\d{1,3}))?")
# Spreadsheets have turned the ages 3-9 and 10-19 into dates in many copies of FairFace's labels.
_CHILD_AS_DATE = re.compile(r"0?3-sep|sep-0?3|0?9-mar|mar-0?9|oct-19|19-oct")
_UNKNOWN = "", "unknown", "other", "n/a", "na", "nan", "?", "-"
# Each class, with the other ways in which data sets write it.
_SPELLINGS = {
    "gender": {"male": ["m", "man"], "female": ["f", "woman"]},
    "ethnicity": {
        "asian": ["east asian"],
        "black": ["african"],
        "indian": ["south asian"],
        "latino": ["latino hispanic", "hispanic"],
        "middle eastern": [],
        "southeast asian": [],
        "white": ["caucasian"],
    },
    "age": {
        "babies": [],
        "children": [],
        "under 30": [],
        "30-49": [],
        "50+": ["60+", "70+", "more than 70"],
    },
}
_CLASSES = {
    attribute: {text: name for name, others in spellings.items() for text in (name, *others)}
    for attribute, spellings in _SPELLINGS.items()
}


@dataclass(frozen=True)
class Sample:
    photo: Path | bytes
    population: str
    labels: Mapping[str, str]  # blank where unknown


@dataclass(frozen=True)
class Source:
    name: str  # for messages
    count: int
    samples: Iterable[Sample]  # read once
    credit: str
    unlabelled: bool = False  # whether a model has to supply some labels


def class_of(attribute: str, text: str) -> str:
    """The class that a label means, so that all sources agree. An age may be given in years."""
    name = label(text.replace("_", " "))
    if attribute not in _CLASSES:
        return name
    if name in _UNKNOWN:
        return ""
    if name in _CLASSES[attribute]:
        return _CLASSES[attribute][name]
    if attribute == "age" and _CHILD_AS_DATE.fullmatch(name):
        return "children"
    if attribute == "age" and (years := _AGE_RANGE.fullmatch(name)):
        middle = (int(years[1]) + int(years[2] or years[1])) / 2
        if group := next((group for end, group in _AGE_GROUPS.items() if middle < end), None):
            return group
    allowed = "a number of years" if attribute == "age" else ", ".join(_SPELLINGS[attribute])
    raise InputError(f"{text!r} is not a known {attribute}; write {allowed}, or leave it blank")


def age_class(group: str) -> str:
    """The modules know three age groups, and the youngest includes children."""
    return "under 30" if group in YOUNG else group
