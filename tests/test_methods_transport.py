"""What a fit of `transport` must do, on made-up faces whose classes are known exactly."""

import numpy as np
import pytest

from aspecd_fr import FitOptions, InputError, LabelledTemplates
from aspecd_fr.methods.transport import Transport
from aspecd_fr.methods.transport.folding import fold
from aspecd_fr.methods.transport.routing import fit_router
from aspecd_fr.names import PRIVACIES
from aspecd_fr.numeric.gaussians import Gaussian
from aspecd_fr.numeric.network import fit_network
from aspecd_fr.templates import unit


def faces_of(count, seed, length=128, live=128):
    """Gender decides which half of the directions a face uses most. Glasses move the mean."""
    gender, glasses = np.arange(count) % 2, np.arange(count) // 2 % 2
    values = np.random.default_rng(seed).normal(size=(count, length))
    values *= np.where(gender[:, None] == np.arange(length) % 2, 1.25, 0.8)
    values[:, :8] += 1.5 * glasses[:, None]
    values[:, live:] = 0
    labels = {"gender": np.array(["f", "m"])[gender], "glasses": np.array(["n", "y"])[glasses]}
    return LabelledTemplates(unit(values), np.arange(count).astype(str), labels, np.full(count, ""))


def gender_only(faces):
    return LabelledTemplates(
        faces.templates, faces.people, {"gender": faces.labels["gender"]}, faces.sources
    )


def read_back(rows, labels):
    """The accuracy of an attacker who learns means and covariances from half of the rows."""
    sign, half = np.where(labels == labels[0], 1, -1), len(rows) // 2
    rows = rows - rows.mean(axis=0)
    kernel = (0.1 + rows[half:] @ rows[:half].T) ** 2
    scores = kernel @ sign[:half]
    return np.mean(np.sign(scores - np.median(scores)) == sign[half:])


@pytest.fixture(scope="module")
def fitted():
    return Transport().fit(gender_only(faces_of(8000, 0)), ["gender"], FitOptions())


def test_a_difference_of_covariances_is_hidden_at_every_level(fitted):
    unseen = faces_of(3000, 1)
    gender, raw = unseen.labels["gender"], unseen.templates
    light, standard, strong = (read_back(fitted.at_privacy(p)(raw), gender) for p in PRIVACIES)
    assert read_back(raw, gender) > 0.9 and light < 0.7 and max(standard, strong) < 0.62


def test_an_added_attribute_is_hidden_at_every_level_and_survives_truncation(fitted):
    few, unseen = faces_of(1000, 2), faces_of(2000, 3)
    few.labels.pop("gender")
    both, glasses = Transport().extend(fitted, few, ["gender", "glasses"]), unseen.labels["glasses"]
    assert read_back(fitted(unseen.templates), glasses) > 0.75
    light = unit(both.at_privacy("light")(unseen.templates))
    for module in map(both.at_privacy, PRIVACIES):
        rows = unit(module(unseen.templates))
        assert read_back(rows, glasses) < 0.6
        assert np.allclose(unit(module.truncate(light)), rows, atol=1e-4)


def test_a_fit_lies_on_the_span_of_the_module_that_it_replaces(fitted):
    faces, raw = gender_only(faces_of(4000, 4)), faces_of(200, 5).templates
    alone, following = (
        Transport().fit(faces, ["gender"], FitOptions(previous=previous))
        for previous in (None, fitted)
    )
    apart, together = ((unit(own(raw)) * fitted(raw)).sum(axis=1) for own in (alone, following))
    assert together.mean() > apart.mean() + 0.05
    assert not fitted.made(unit(following(raw))).any() and not following.made(fitted(raw)).any()


def test_the_lengths_follow_the_recogniser():
    def lengths(live):
        faces = gender_only(faces_of(1500, 0, 256, live))
        return Transport().fit(faces, ["gender"], FitOptions()).whole.lengths

    short, long = lengths(48), lengths(230)
    assert (np.diff(short) < 0).all() and short[0] <= 48 and (long > 1.9 * short).all()
    with pytest.raises(InputError, match="are they embeddings"):
        lengths(10)


def gaussians(seed, count=4, length=24):
    generator = np.random.default_rng(seed)
    spreads = (np.diag(generator.uniform(0.4, 2.5, length)) for _ in range(count))
    return [Gaussian(1000, 0.3 * generator.normal(size=length), own) for own in spreads]


@pytest.mark.parametrize("seed", range(3))
def test_every_prefix_of_the_maps_gives_all_groups_one_covariance(seed):
    groups = gaussians(seed)
    maps, span = fold(groups, np.arange(4), np.eye(24, dtype="f4")[None], [18, 12, 6])
    first, *others = (own.T @ g.covariance @ own for own, g in zip(maps, groups, strict=True))
    assert np.allclose(others, first, atol=1e-3) and np.allclose(first[:6, 6:], 0, atol=1e-3)
    assert np.allclose(span.T @ span, np.eye(18), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_the_router_is_nearly_as_good_as_the_true_likelihoods(seed):
    groups, generator = gaussians(seed), np.random.default_rng(seed)
    z = np.vstack([generator.multivariate_normal(g.mean, g.covariance, 500) for g in groups])
    spreads = np.array([np.diag(group.covariance) for group in groups])
    apart = z[:, None] - [group.mean for group in groups]
    exact = -(apart**2 / spreads + np.log(spreads)).sum(axis=2)
    best, own = (
        np.mean(scores.argmax(axis=1) == np.repeat(range(4), 500))
        for scores in (exact, fit_router(groups).evidence(z))
    )
    assert own > best - 0.05


def test_the_network_learns_what_no_line_can():
    x = np.random.default_rng(0).normal(size=(8000, 4)).astype("f4")
    hidden, hidden_bias, out, out_bias = fit_network(x, np.abs(x[:, 0]), 16, 1e-4, 30, 0)
    learned = np.maximum(x @ hidden + hidden_bias, 0) @ out + out_bias
    assert np.abs(learned - np.abs(x[:, 0])).mean() < 0.1
