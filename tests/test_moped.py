import numpy as np
import pytest
from cobaya.log import LoggedError
from toys import chi2_at, model_of, toy_input, toy_spectrum, uniform

from cobaya_cmbcompress.methods import MOPED, BandPowers, compress


def posterior_points(model, count=60, scale=1.0):
    arrays = model.likelihood["cmb"].compression
    root = np.linalg.inv(arrays["to_region"])
    directions = np.random.default_rng(0).standard_normal((count, len(root)))
    return arrays["peak"] + scale * directions @ root.T / 4.7


def test_unit_covariance_and_the_same_fisher_matrix(small):
    sample, centre = small["bands"], np.array([1.0, 0.0, 1.0])
    model = model_of(
        toy_input(
            "MOPED",
            sample.path,
            fiducial={"amplitude": 1, "tilt": 0, "stretch": 1},
            extra_vectors=False,
        )
    )
    vectors = model.likelihood["cmb"].method.compression.vectors
    assert vectors @ sample.noise @ vectors.T == pytest.approx(np.eye(3), abs=1e-9)
    means = [
        [sample.windows @ toy_spectrum(*(centre + s * step))["tt"][:730] for s in (1, -1)]
        for step in 1e-5 * np.eye(3)
    ]
    slopes = np.array([(up - down) / 2e-5 for up, down in means])
    fisher = slopes @ np.linalg.solve(sample.noise, slopes.T)
    assert (slopes @ vectors.T) @ (slopes @ vectors.T).T == pytest.approx(fisher, rel=1e-5)


@pytest.mark.parametrize("ref", [(1, 0, 1), (1.3, -0.2, 1.1), (0.3, 0.9, 1.9), (2.8, -0.9, 0.55)])
def test_any_ref_gives_the_right_likelihood_over_the_whole_prior(small, ref):
    info = toy_input("MOPED", small["bands"].path)
    for entry, value in zip(info["params"].values(), ref, strict=True):
        entry["ref"] = value
    moped, full = model_of(info), model_of(toy_input("BandPowers", small["bands"].path))
    rng = np.random.default_rng(1)
    near = rng.normal([1, 0, 1], [0.006, 0.007, 0.004], (60, 3))
    points = np.vstack([near, rng.uniform([0.2, -1, 0.5], [3, 1, 2], (200, 3))])
    errors = [chi2_at(moped, point) - chi2_at(full, point) for point in points]
    assert np.abs(errors).max() < 0.2


def test_finds_the_best_fit_and_really_compresses(small):
    info = toy_input("MOPED", small["bands"].path)
    info["params"]["stretch"]["ref"] = 1.1
    model = model_of(info)
    likelihood = model.likelihood["cmb"]
    fiducial = model.info()["likelihood"]["cmb"]["fiducial"]
    points = posterior_points(model)
    assert chi2_at(model, fiducial) < min(chi2_at(model, point) for point in points) + 0.06
    assert 3 <= len(likelihood.method.compression.vectors) <= 5
    errors = [
        chi2_at(model, point) - likelihood.full.chi2(toy_spectrum(*point)) for point in points
    ]
    assert 0 < np.std(errors) < 0.05


def test_one_vector_a_parameter_has_a_false_peak_that_extra_vectors_remove(small):
    full = BandPowers([small["bands"].block()])

    def at(stretch):
        return toy_spectrum(1, 0, stretch, 2000), [1.0]

    stretches = np.linspace(0.3, 1.9, 801)
    steps = [(at(1.699), at(1.701))]
    pure = MOPED(full, compress(full, at(1.7), steps, peak=at(1)))
    far = np.abs(stretches - 1) > 0.1
    exact = np.array([full.chi2(*at(s)) for s in stretches])
    assert min(pure.chi2(*at(s)) for s in stretches[far]) < exact.min() + 5 < exact[far].min() - 100
    cured = MOPED(
        full, compress(full, at(1.7), steps, peak=at(1), probes=[at(s) for s in stretches[::20]])
    )
    assert min(cured.chi2(*at(s)) for s in stretches[far]) > exact.min() + 100


def test_calibration_and_degenerate_parameters(small):
    info = toy_input("MOPED", small["bands"].path, calibration="cal")
    info["params"] |= {"twin": uniform(0.9, 1.1, 1, 0.01), "idle": uniform(0, 1, 0.5, 0.1)}
    info["params"]["cal"] = {"prior": {"dist": "norm", "loc": 1, "scale": 0.01}}
    model = model_of(info)
    likelihood = model.likelihood["cmb"]
    assert likelihood.compression["order"].tolist() == [
        "amplitude",
        "tilt",
        "stretch",
        "twin",
        "cal",
    ]
    assert len(likelihood.compression["vectors"]) <= 5
    for twin, cal in ((0.92, 1.01), (1.07, 0.99)):
        point = [cal**2 / twin, 0.002, 1.001, twin, 0.3, cal]
        assert chi2_at(model, point) == pytest.approx(
            likelihood.full.chi2(toy_spectrum(1, 0.002, 1.001)), abs=0.1
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": ["amplitude", "tilt"]}, "'stretch'.* missing from 'parameters'"),
        ({"parameters": ["amplitude", "tilt", "strech"]}, "Did you mean 'stretch'"),
        ({"fiducial": {"tlit": 0}}, "Did you mean 'tilt'"),
    ],
)
def test_bad_parameters(small, options, message):
    with pytest.raises(LoggedError, match=message):
        model_of(toy_input("MOPED", small["bands"].path, **options))


def test_a_sampled_parameter_that_moves_nothing_may_be_left_out(small):
    info = toy_input("MOPED", small["bands"].path, parameters=["stretch", "tilt", "amplitude"])
    info["params"]["idle"] = uniform(0, 1, 0.5, 0.1)
    assert model_of(info).likelihood["cmb"].compression["order"].tolist() == [
        "stretch",
        "tilt",
        "amplitude",
    ]
