# Files are read from <packages_path>/data/planck_2018_pliklite_native.
kind: spectrum
description: Planck 2018 plik-lite TT (Planck Collaboration)
plik_lite: .
spectra: tt
