"""The command line, and the Python calls behind it."""

import csv
from pathlib import Path

import numpy as np
import pytest
from cobaya import run
from samples import FIDUCIAL, edited
from scipy import stats
from scipy.signal import lfilter
from toys import CLASSES, entry, power_law_input, saved, toy_input, toy_spectrum

from cobaya_cmbcompress import InputError, analysis
from cobaya_cmbcompress.analysis.report import plain, save_table
from cobaya_cmbcompress.analysis.runs import Variant
from cobaya_cmbcompress.analysis.samples import jackknife, moments
from cobaya_cmbcompress.cli import main
from cobaya_cmbcompress.data import load_blocks, power_law
from cobaya_cmbcompress.data.simulate import draw
from cobaya_cmbcompress.data.spectra import write_spectra
from cobaya_cmbcompress.methods import Pixel


def table(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def compared(small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    info = power_law_input("Pixel", small["map"].path)
    info["sampler"] = {"mcmc": {"Rminus1_stop": 0.02, "seed": 3}}
    path = saved(info, folder / "run.yaml")
    assert main(["compare", path, "--output", str(folder)]) == 0
    return folder


def test_compare_finds_the_posterior_with_every_class(compared, small):
    rows = table(compared / "summary.csv")
    assert {row["method"] for row in rows} == set(CLASSES)
    assert all(row["converged"] == "True" and float(row["ms_per_call"]) > 0 for row in rows)
    assert all((compared / f"triangle.{kind}").stat().st_size > 5000 for kind in ("png", "pdf"))
    grid = np.stack(np.meshgrid(np.linspace(5, 45, 41), np.linspace(-0.5, 2.5, 41)), -1).reshape(
        -1, 2
    )
    pixel = Pixel([small["map"].block()])
    weights = np.exp([-pixel.chi2(power_law(*point, 20)) / 2 for point in grid])
    for row, mean in zip(rows[:2], np.average(grid, axis=0, weights=weights), strict=True):
        assert float(row["mean"]) == pytest.approx(mean, abs=4 * float(row["mean_mc_error"]))


def test_audit_predicts_the_shifts_of_separate_chains(compared):
    report = analysis.audit(compared / "chains" / "Pixel", output="audit")
    chains = {(row["method"], row["parameter"]): row for row in table(compared / "summary.csv")}
    judged = [row for row in report.tables["shifts"][2:] if np.isfinite(row["shift_sigma"])]
    assert len(judged) >= 8
    for row in judged:
        other = chains[row["method"], row["parameter"]]
        error = np.hypot(row["shift_sigma_mc_error"], float(other["shift_sigma_mc_error"]))
        assert row["shift_sigma"] == pytest.approx(float(other["shift_sigma"]), abs=3 * error)
    verdicts = {row["method"]: row["verdict"] for row in report.tables["methods"]}
    assert (verdicts["ShapeExpansion"], verdicts["BandPowers"]) == ("meets", "misses")
    assert "The cheapest method within 0.1 is" in str(report)
    assert Path("audit/accuracy_speed.png").exists()
    assert 2 <= report.tables["modes"][0]["modes_above_1_sigma"] <= 19


def test_audit_gives_no_verdict_from_a_chain_that_is_elsewhere(small):
    info = toy_input("BandPowers", small["bands"].path)
    info["params"]["cal"] = 1.05
    run(info | {"sampler": {"mcmc": {"max_samples": 600, "seed": 1}}, "output": "c/run"})
    (row,) = analysis.audit("c/run", ["BandPowers:calibration=cal"]).tables["methods"]
    assert row["verdict"] == "none"


def test_compare_never_overwrites_unasked(compared, capsys):
    chain, run_file = compared / "chains" / "FlatBand.1.txt", compared / "run.yaml"
    before = chain.read_bytes()
    Path("other.yaml").write_text(run_file.read_text().replace("max: 45", "max: 44"))
    assert main(["compare", "other.yaml", "--methods", "FlatBand", "--output", str(compared)]) == 1
    assert "--force" in capsys.readouterr().err
    assert chain.read_bytes() == before


def test_compare_existing_chains_and_say_when_unconverged(compared, small, capsys):
    info = power_law_input("SlopeGrid", small["map"].path)
    run(info | {"sampler": {"mcmc": {"max_samples": 150, "seed": 1}}, "output": "c/_short$x"})
    assert main(["compare", str(compared / "chains" / "Pixel"), "c/_short$x", "--output", "o"]) == 0
    printed = capsys.readouterr().out
    assert "_short$x has NOT converged" in printed
    assert "Simulated data: sky" in printed
    assert float(table("o/summary.csv")[-1]["ms_per_call"]) > 0


def test_a_tempered_chain_is_cooled(compared, small):
    info = power_law_input("SlopeGrid", small["map"].path)
    run(
        info
        | {
            "sampler": {"mcmc": {"max_samples": 1500, "seed": 1, "temperature": 4}},
            "output": "c/hot",
        }
    )
    row = analysis.compare_chains([compared / "chains" / "SlopeGrid", "c/hot"]).tables["summary"][
        -1
    ]
    assert row["width_ratio"] == pytest.approx(1, abs=4 * row["width_ratio_mc_error"])
    assert row["width_ratio_mc_error"] < 0.15


def test_reweighting_agrees_with_the_pixel_chain(compared):
    report = analysis.compare(
        compared / "run.yaml", ["FlatBand:form=gaussian"], reweight=True, output="r"
    )
    rows = report.tables["summary"]
    assert [row["method"] for row in rows[::2]] == [
        "Pixel (reweighted)",
        "ShapeExpansion",
        "FlatBand:form=gaussian",
    ]
    for row, exact in zip(rows[:2], table(compared / "summary.csv")[:2], strict=True):
        error = np.hypot(row["mean_mc_error"], float(exact["mean_mc_error"]))
        assert row["mean"] == pytest.approx(float(exact["mean"]), abs=3 * error)


def test_monte_carlo_errors_of_a_correlated_chain():
    series = lfilter([1], [1, -0.9], np.random.default_rng(0).standard_normal((200, 4000))).T
    values, errors = jackknife(moments(series, np.ones(len(series))))
    assert errors.mean(axis=1) == pytest.approx(values.std(axis=1), rel=0.15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--methods", "Flatband2"], "Did you mean 'FlatBand'"),
        (["--methods", "FlatBand:from=exact"], "Did you mean 'form'"),
        (["--methods", "FlatBand:form=exakt"], "Did you mean 'exact'"),
        (["--methods", "FlatBand:exact"], "Class:option=value"),
        (["--methods", "Pixel", "Pixel"], "listed twice"),
        (["--entry", "cbm"], "Did you mean 'cmb'"),
    ],
)
def test_bad_arguments(small, capsys, arguments, message):
    assert main(["compare", saved(power_law_input("Pixel", small["map"].path)), *arguments]) == 1
    assert message in capsys.readouterr().err


def test_several_entries_need_a_choice(small):
    info = toy_input("Pixel", small["map"].path)
    info["likelihood"]["high"] = entry("BandPowers", small["bands"].path)
    with pytest.raises(InputError, match="--entry: cmb, high"):
        analysis.compare(info)
    assert Variant.parse("BandPowers:bands=[2,10,30],tolerance=1e-2").options == {
        "bands": [2, 10, 30],
        "tolerance": 0.01,
    }


def test_profile_is_the_least_over_the_other_parameters(small):
    sample, path = small["bands"], saved(toy_input("MOPED", small["bands"].path))
    grid = ["amplitude=0.98:1.02:5", "tilt=-0.02:0.02:7", "stretch=0.99:1.01:3"]
    assert main(["profile", path, "--grid", *grid, "--output", "p"]) == 0

    def chi2(*point):
        residual = sample.windows @ toy_spectrum(*point)["tt"][:730] - sample.data
        return residual @ np.linalg.solve(sample.noise, residual)

    rows = table("p/profile.csv")
    expected = np.array(
        [
            min(chi2(float(r["amplitude"]), float(r["tilt"]), s) for s in (0.99, 1, 1.01))
            for r in rows
        ]
    )
    assert [float(row["BandPowers"]) for row in rows] == pytest.approx(expected - expected.min())


def test_goodness_of_fit(small):
    sample = small["scan"]
    write_spectra(Path("model.txt"), model := {"tt": 1.2 * FIDUCIAL["tt"]}, "")
    assert main(["fit", str(sample.path), str(small["map"].path), "--spectrum", "model.txt"]) == 0
    scan, sky, total = table("fit/fit.csv")
    expected = sample.data @ np.linalg.solve(sample.signal(model) + sample.noise, sample.data)
    assert float(scan["G"]) == pytest.approx(expected)
    assert int(sky["dof"]) == len(small["map"].data) - 4
    assert float(total["probability"]) == pytest.approx(
        stats.chi2.sf(expected + float(sky["G"]), 120 + int(sky["dof"]))
    )


def test_simulations_have_the_right_covariance(sample):
    covariance = sample.signal(FIDUCIAL) + sample.noise
    skies = np.linalg.solve(
        np.linalg.cholesky(covariance),
        draw(sample.block(), FIDUCIAL, np.random.default_rng(0), 300),
    )
    assert stats.kstest(np.square(skies).sum(axis=0), stats.chi2(len(skies)).cdf).pvalue > 1e-3


@pytest.mark.parametrize("name", ["map", "scan", "chop", "matrices", "bands", "max_bands"])
def test_simulate_saves_a_seeded_data_set(small, name):
    source = str(small[name].path) if name in small else name
    write_spectra(Path("high.txt"), high := {"tt": 2 * FIDUCIAL["tt"]}, "")
    for folder, seed in (("a", "1"), ("b", "1"), ("c", "2")):
        assert (
            main(["simulate", source, "--spectrum", "high.txt", "--seed", seed, "--output", folder])
            == 0
        )
    a, b, c = (np.loadtxt(f"{folder}/simulated_0.txt") for folder in "abc")
    assert np.array_equal(a, b) and not np.array_equal(a, c)
    blocks = load_blocks("a/dataset.yaml")
    assert all(block.title.endswith("(simulated)") for block in blocks)
    assert 1e-4 < analysis.goodness_of_fit(blocks, high).tables["fit"][-1]["probability"] < 1 - 1e-4
    assert main(["simulate", source, "--output", "a"]) == 1


def test_power_plane_and_vectors(small):
    scan = str(small["scan"].path)
    write_spectra(Path("model.txt"), FIDUCIAL, "")
    assert main(["bands", "max_bands", scan, "--models", "model.txt"]) == 0
    first = table("bands/bands.csv")[0]
    assert [float(first[key]) for key in ("dT_muK", "minus", "plus")] == pytest.approx(
        [32.7, 8.2, 10.9]
    )
    assert main(["curves", scan]) == main(["slope", scan]) == 0
    assert min(float(row["exact"]) for row in table("curves/curves.csv")) == pytest.approx(
        0, abs=0.01
    )
    (plane,) = table("slope/slope.csv")
    assert 0 < float(plane["slope_low"]) < float(plane["slope"]) < float(plane["slope_high"]) < 1
    assert main(["curves", "max_bands"]) == 1
    assert main(["vectors", saved(toy_input("MOPED", small["bands"].path))]) == 0
    assert all(
        Path(name, f"{name}.pdf").exists() for name in ("bands", "curves", "slope", "vectors")
    )


def test_check(small, capsys):
    assert main(["check", *(str(each.path) for each in small.values())]) == 0
    assert [int(row["data"]) for row in table("check/blocks.csv")] == [
        len(s.data) for s in small.values()
    ]
    assert Path("check/data.png").exists() and "memory_GB" in capsys.readouterr().out
    assert main(["check", str(edited(small["map"].path, "wrong.yaml", unit="mK"))]) == 1
    assert "'unit' is wrong" in capsys.readouterr().out


def test_ensemble_covers_and_is_the_same_on_any_cores(small):
    info = toy_input("Pixel", small["chop"].path)
    info["params"] |= {"tilt": 0.0, "stretch": 1.0}
    settings = {"skies": 60, "axes": {"amplitude": np.linspace(0.2, 3, 15)}}
    report = analysis.audit_ensemble(info, ["FlatBand:form=gaussian", "MOPED"], cores=2, **settings)
    exact, gaussian, _ = report.tables["ensemble"]
    assert exact["coverage_68"] == pytest.approx(0.68, abs=3 * exact["coverage_68_mc_error"])
    assert abs(exact["bias_sigma"]) < 3 * exact["bias_sigma_mc_error"]
    assert gaussian["shift_sigma"] < -3 * gaussian["shift_sigma_mc_error"]
    alone = analysis.audit_ensemble(info, ["Pixel"], cores=1, **settings).tables["ensemble"][0]
    assert alone["bias_sigma"] == pytest.approx(exact["bias_sigma"])


def test_text_stays_text():
    save_table([{"method": "=1+1", "mean": -1.0}], Path("t.csv"))
    assert table("t.csv") == [{"method": "'=1+1", "mean": "-1.0"}]
    assert plain("_a$b$") == r" _a\$b\$"
