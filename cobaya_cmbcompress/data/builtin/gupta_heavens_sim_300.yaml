kind: spectrum
description: The simulated spectrum of Gupta & Heavens (2002), to l = 300
simulated: true
tt: gupta_heavens_sim/smoothed.txt
quantity: Dl
unit: uK
window_sigma: 5
sky_fraction: 1
lmax: 300
fiducial_spectrum: gupta_heavens_spectrum.txt
