kind: map
description: A simulated stand-in for the COBE DMR map of Douspis et al. (2001)
simulated: true
map: cobe_sim/cobe_sim.txt
unit: uK
beam_fwhm_arcmin: 420
project_out: dipole
lmax: 47
fiducial_spectrum: douspis_spectrum.txt
