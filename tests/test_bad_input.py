"""Files as people save them, and mistakes as people make them."""

import shutil
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from samples import edited

from cobaya_cmbcompress import InputError
from cobaya_cmbcompress.data import load_blocks, read_spectra
from cobaya_cmbcompress.data.tables import read_table
from cobaya_cmbcompress.methods.fit_check import check_fit


@pytest.mark.parametrize(
    "text",
    [
        "1.5 2\n-300 4e-3\n",
        "# a comment\n1.5 2 # another\n\n\n-300\t4e-3",
        "My scan, 1995\nvalue,sigma\n1.5,2\n,\n-300,0.004\n",
        "\ufeffvalue;sigma\r\n1.5;2\r\n-300;0.004\r\n",
        "1.5D0 2.0d+00\n-3.0D+02 4.0-003\n",
        '"sigma [uK]","T [uK]"\n"2","1.5"\n"0.004","−300"\n',
    ],
)
def test_tables_as_people_save_them(text):
    Path("table.txt").write_bytes(text.encode())
    columns = read_table(Path("table.txt")).columns(["value", "sigma"])
    assert {name: each.tolist() for name, each in columns.items()} == {
        "value": [1.5, -300],
        "sigma": [2, 0.004],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2\n3\n", "line 2 has 1 columns.*truncated"),
        ("1 2\n3 x\n", "line 2 has 'x'"),
        ("1 2O\n3 4\n", "line 1 has '2O'"),
        ("1,5;2\n3,5;4\n", "commas inside numbers"),
        ("1 2\n3 nan\n", "row 2 holds NaN"),
        ("1 2 3\n", "has 3 columns"),
        ("#DIV/0!,2\n3,4\n", "line 1 has '#DIV/0!'"),
        ("1,2\n#N/A,4\n", "line 2 has '#N/A'"),
        ("value,sigma\nabout 1,2\n3,4\n", "line 2 has 'about'"),
        ("1,2,north\n3,4,south\n", "remove a column of text"),
        ("", "no rows of numbers"),
    ],
)
def test_tables_that_cannot_be_read(text, message):
    Path("table.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_table(Path("table.txt")).columns(["value", "sigma"])


def test_spectra_in_cambs_column_order_are_not_misread():
    rows = "2 1000 0.03 1e-6 2.6\n3 960 0.04 3e-6 2.9\n"
    Path("named.txt").write_text(f"# L TT EE BB TE\n{rows}")
    assert read_spectra("named.txt")["te"][2:].tolist() == [2.6, 2.9]
    Path("bare.txt").write_text(rows + "4 900 0.03 6e-6 -2.7\n")
    with pytest.raises(InputError, match="Name its columns"):
        read_spectra("bare.txt")


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("map", {"beam_fwhm": 3}, "Did you mean 'beam_fwhm_arcmin'"),
        ("map", {"kind": "mapp"}, "Did you mean 'map'"),
        ("map", {"unit": "Jy"}, "Use K, mK or uK"),
        ("map", {"unit": None}, "has no unit"),
        ("map", {"pixel_window": None}, "'pixel_window' is required"),
        ("map", {"noise": 0}, "must be positive"),
        ("map", {"noise": -1}, "must be positive"),
        ("map", {"noise": None}, "give the noise exactly once"),
        ("map", {"map": "sky.fit"}, "does not exist"),
        ("map", {"column": "Q"}, "has no column"),
        ("map", {"project_out": "octopole"}, "none, monopole, dipole or quadrupole"),
        ("map", {"mask": "empty.fits"}, "the mask is empty"),
        ("scan", {"weights": "square.npy"}, r"has shape \(120, 120\).*\(120, 126\)"),
        ("scan", {"noise_covariance": "square.npy"}, "not positive definite"),
        ("scan", {"noise_covariance": "pickled.npy"}, "not an array of numbers"),
        ("scan", {"beam_fwhm_arcmin": 30}, "give the beam exactly once"),
        ("chop", {"beam_fwhm_arcmin": 0.5, "lmax": None}, "arcminutes, not degrees"),
        ("bands", {"covariance": "square.npy"}, "has shape"),
        ("bands", {"quantity": None}, "'quantity'"),
        ("bands", {"quantity": "Cl"}, "whether 'quantity' is Cl, Dl or dT"),
        ("bands", {"unit": "mK"}, "Check 'unit'"),
        ("bands", {"lmin": 5000}, "no band is left"),
    ],
)
def test_bad_descriptors(small, name, changes, message):
    hp.write_map("empty.fits", np.zeros(768), dtype=float)
    np.save("square.npy", np.ones((120, 120)))
    np.save("pickled.npy", np.array([{}]))
    with pytest.raises(InputError, match=message):
        check_fit(*load_blocks(edited(small[name].path, "bad.yaml", **changes)))


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("map", "sky.fits"),
        ("map", "mask.fits"),
        ("scan", "weights.npy"),
        ("scan", "positions.txt"),
        ("bands", "covariance.txt"),
    ],
)
def test_truncated_files(small, name, file):
    shutil.copytree(small[name].path.parent, "copy")
    content = Path("copy", file).read_bytes()
    Path("copy", file).write_bytes(content[: len(content) * 3 // 4 - 7])
    with pytest.raises(InputError, match="truncated"):
        load_blocks(Path("copy", small[name].path.name))


def test_a_key_or_a_block_given_twice(small):
    Path("twice.yaml").write_text("kind: map\nunit: K\nunit: uK\n")
    with pytest.raises(InputError, match="'unit' is given twice"):
        load_blocks("twice.yaml")
    copy = edited(small["chop"].path, "renamed.yaml")
    with pytest.raises(InputError, match="used twice"):
        load_blocks([small["chop"].path, copy])
