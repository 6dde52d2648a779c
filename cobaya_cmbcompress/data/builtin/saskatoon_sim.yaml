kind: scan
description: A simulated stand-in for the five Saskatoon bins
simulated: true
unit: uK
fiducial_spectrum: douspis_spectrum.txt
blocks:
  SK1:
    data: saskatoon_sim/SK1.txt
    positions: saskatoon_sim/all_receivers.txt
    weights: saskatoon_sim/SK1_weights.npz
  SK2:
    data: saskatoon_sim/SK2.txt
    positions: saskatoon_sim/all_receivers.txt
    weights: saskatoon_sim/SK2_weights.npz
  SK3:
    data: saskatoon_sim/SK3.txt
    positions: saskatoon_sim/Q95.txt
    weights: saskatoon_sim/SK3_weights.npz
  SK4:
    data: saskatoon_sim/SK4.txt
    positions: saskatoon_sim/Q95.txt
    weights: saskatoon_sim/SK4_weights.npz
  SK5:
    data: saskatoon_sim/SK5.txt
    positions: saskatoon_sim/Q95.txt
    weights: saskatoon_sim/SK5_weights.npz
