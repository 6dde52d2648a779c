kind: chop
description: A simulated stand-in for three MAX scans
simulated: true
unit: uK
fiducial_spectrum: douspis_spectrum.txt
blocks:
  HR: {data: max_sim/HR.txt, beam_fwhm_arcmin: 30, throw_deg: 1.4}
  # With this beam a throw of 1.4° gives l_eff = 134; 1.3° brings it within 5% of the published 145.
  ID: {data: max_sim/ID.txt, beam_fwhm_arcmin: 33, throw_deg: 1.3}
  SH: {data: max_sim/SH.txt, beam_fwhm_arcmin: 33, throw_deg: 1.3}
