import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import other_recogniser, write_csv
from training_support import AGES, GENDERS, RACES, parquet

from aspecd_fr import InputError
from aspecd_fr.faces.engine import load_engine
from aspecd_fr.methods.transport import Transport
from aspecd_fr.training.sources import embedding, folders, gathering
from aspecd_fr.training.sources.checkpoints import checkpoint_folder, embedded
from aspecd_fr.training.sources.embedding import embed_source
from aspecd_fr.training.sources.fairface import open_fairface
from aspecd_fr.training.sources.folders import open_folders
from aspecd_fr.training.sources.source import class_of


@pytest.fixture
def fresh(monkeypatch, tmp_path):
    """An empty folder of checkpoints. Returns the photos that are embedded from then on."""
    engine, seen = load_engine(), []
    analyse = engine.analyse

    def counting(jobs, **options):
        seen.extend(jobs := list(jobs))
        return analyse(jobs, **options)

    monkeypatch.setenv("ASPECD_FR_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(engine, "analyse", counting)
    return seen


def test_both_layouts_of_fairface(tmp_path, people):
    rows = [
        (people / f"p{n}" / "a.jpg", AGES[age], GENDERS[n % 2], RACES[n])
        for n, age in enumerate((1, 2, 3, 5, 8, 6))
    ]
    for name in ("original", "hub/0.25"):
        (tmp_path / name).mkdir(parents=True)
    shard = tmp_path / "hub/0.25/train-00000-of-00001.parquet"
    shard.write_bytes(parquet([(photo.read_bytes(), *rest) for photo, *rest in rows]))
    as_dates = {"3-9": "03-Sep", "10-19": "Oct-19"}
    labels = tmp_path / "original/fairface_label_train.csv"
    header = ["file", "age", "gender", "race"]
    write_csv(labels, header, [(p, as_dates.get(age, age), *rest) for p, age, *rest in rows])
    for name in ("original", "hub"):
        faces = embed_source(open_fairface(tmp_path / name), load_engine(), None, True)
        assert faces.labels["age"].tolist() == ["under 30"] * 3 + ["30-49", "50+", "50+"]
        assert faces.sources.tolist() == ["fairface children"] * 2 + ["fairface"] * 4
        ethnicities = ["asian", "indian", "black", "white", "middle eastern", "latino"]
        assert faces.labels["ethnicity"].tolist() == ethnicities
        assert faces.labels["gender"].tolist() == ["male", "female"] * 3
    write_csv(labels, header, [("a.jpg", "43739", "Male", "White")])
    with pytest.raises(InputError, match="line 2: '43739'"):
        open_fairface(tmp_path / "original")
    shard.write_bytes(shard.read_bytes()[:-99])
    with pytest.raises(InputError, match="is damaged"):
        open_fairface(tmp_path / "hub")


def test_a_stopped_run_resumes_where_it_was(people, fresh, monkeypatch):
    monkeypatch.setattr(embedding, "PHOTOS_A_CHECKPOINT", 4)
    (source,) = open_folders([people], (), None)

    def stop_in_the_third_batch(_):
        if len(fresh) > 8:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(embedding, "_progress", lambda *_: stop_in_the_third_batch)
        embed_source(source, load_engine(), None, False)
    fresh.clear()
    resumed = embed_source(source, load_engine(), None, False)
    assert [job.photo for job in fresh] == [sample.photo for sample in source.samples[8:]]
    for path in checkpoint_folder().iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    again = embed_source(source, load_engine(), None, False)
    assert len(fresh) == 4 + 12 and np.allclose(again.templates, resumed.templates, atol=0.01)


def test_a_checkpoint_shows_no_template_and_serves_only_its_own_photos(
    people, fresh, pack, tmp_path
):
    photos = [people / "p0/a.jpg", shutil.copyfile(people / "p1/a.jpg", tmp_path / "b.jpg")]
    templates = embedded(photos, load_engine(), int)
    (kept,) = checkpoint_folder().iterdir()
    assert templates[0, :2].tobytes() not in kept.read_bytes()
    assert not np.allclose(embedded(photos, load_engine(), int, [0, 0]), templates, atol=0.1)
    photos[1].write_bytes(b"no photo")
    assert embedded(photos, load_engine(), int).any(axis=1).tolist() == [True, False]
    embedded(photos, load_engine(other_recogniser(pack, tmp_path / "pack")), int)
    assert len(list(checkpoint_folder().iterdir())) == 4


def test_folders_are_populations_and_a_model_fills_their_blanks(shared, tmp_path, monkeypatch):
    """In LFW, these first names tell the gender. One label is wrong, to see that it is kept."""
    monkeypatch.setattr(gathering, "FEWEST_IN_POPULATION", 10)
    monkeypatch.setattr(Transport, "people_needed", lambda *_: 20)
    monkeypatch.setattr(embedding, "PHOTOS_A_CHECKPOINT", 16)
    monkeypatch.setattr(embedding, "FACES_A_KIND", 8)
    monkeypatch.setattr("aspecd_fr.training.spoiling.FACES_A_KIND", 8)
    first_names = {"men": "John Michael David", "women": "Jennifer Laura Elizabeth Mary Anna Kim"}
    for group, names in first_names.items():
        (tmp_path / group / "faces").mkdir(parents=True)
        for name in names.split():
            for folder in (shared / "lfw/photos").glob(f"{name}_*"):
                shutil.copyfile(
                    min(folder.iterdir()), tmp_path / group / f"faces/{folder.name}.jpg"
                )
    men, women = (tmp_path / group / "faces" for group in first_names)
    write_csv(men / "labels.csv", ["photo", "gender"], [(min(men.iterdir()).name, "F")])
    (women / "0 broken.jpg").write_bytes(b"?")
    sources, engine = open_folders([men, women], (), None), load_engine()
    faces, credit = gathering.gather_faces(None, sources, engine, "transport", None, "auto")
    whole = faces.undamaged()
    first, second = (whole.labels["gender"][whole.sources == f"folder {n}"] for n in (1, 2))
    assert first[0] == "female" and np.mean(first[1:] == "male") > 0.9
    assert len(second) == sources[1].count - 1 and np.mean(second == "female") > 0.75
    assert all(column.all() for column in (own != "" for own in whole.labels.values()))
    assert whole.size >= len(whole) - 1 and "model-labelled" in credit
    spoilt = faces.take(faces.damage != "")
    nearest = (spoilt.templates @ whole.templates.T).argmax(axis=1)
    assert len(spoilt) == 24 and np.mean(whole.people[nearest] == spoilt.people) > 0.5
    for number in range(30):  # many photos, but of one person
        shutil.copyfile(min(men.glob("*.jpg")), women / f"copy {number}.jpg")
    monkeypatch.setattr(gathering, "FEWEST_IN_POPULATION", sources[1].count + 1)
    with pytest.raises(InputError, match=r"women.faces has \d+ different people"):
        sources = open_folders([men, women], (), None)
        gathering.gather_faces(None, sources, engine, "transport", None, "auto")


def test_a_table_labels_photos_or_people(people, tmp_path, monkeypatch):
    folder = shutil.copytree(people, tmp_path / "faces")

    def labels(header, *rows):
        write_csv(folder / "labels.csv", header.split(","), [row.split(",") for row in rows])
        (source,) = open_folders([folder], ["glasses"] * ("Glasses" in header), None)
        return [",".join(sample.labels.values()) for sample in source.samples[:4]]

    by_photo = labels("Photo,Age,Glasses", "p0\\b.jpg,7,Yes", "./p1/a.jpg,30,", "gone.jpg,1,no")
    assert by_photo == [",,,", ",,under 30,yes", ",,30-49,", ",,,"]
    by_person = labels("person,Sex,Race", "p1,Woman,Caucasian")
    assert by_person == [",,"] * 2 + ["white,female,"] * 2
    for cause, *table in [
        ("line 3: '1' is not a known gender; write male, female", "person,gender", "p0,m", "p1,1"),
        ("line 3: an earlier line", "person,gender", "p0,m", "p0,f"),
        ("names none of the photos", "photo,gender", "a.jpg,m"),
        ("none of the columns", "photo,hat", "p0/a.jpg,m"),
        ("lacks the column 'photo'", "file,gender", "p0/a.jpg,m"),
    ]:
        with pytest.raises(InputError, match=cause):
            labels(*table)
    monkeypatch.setattr(folders, "MOST_PHOTOS", 3)
    (source,) = open_folders([people], (), None)
    assert [sample.photo.parent.name for sample in source.samples] == ["p0", "p2", "p4"]


def test_ages_fall_in_fairfaces_groups():
    groups = ["babies", *["children"] * 2, "under 30", *["30-49"] * 2, *["50+"] * 3]
    assert [class_of("age", text) for text in AGES] == groups
    assert [class_of("age", str(age)) for age in (2, 3, 19, 29.5, 30, 49, 50, 69, 101)] == groups


@given(st.sampled_from(["age", "gender", "ethnicity"]), st.text() | st.text("0123456789-.+ "))
def test_any_label_is_a_class_or_is_refused(attribute, text):
    try:
        found = class_of(attribute, text)
    except InputError as error:
        assert attribute in str(error)
    else:
        assert class_of(attribute, found) == found
