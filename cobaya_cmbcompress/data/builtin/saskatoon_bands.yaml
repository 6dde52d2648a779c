kind: spectrum
description: Published Saskatoon flat band powers, with the windows of the simulated stand-in
quantity: dT
unit: uK
blocks:
  SK1: {tt: saskatoon_bands/SK1.txt, tt_windows: saskatoon_bands/SK1_window.txt}
  SK2: {tt: saskatoon_bands/SK2.txt, tt_windows: saskatoon_bands/SK2_window.txt}
  SK3: {tt: saskatoon_bands/SK3.txt, tt_windows: saskatoon_bands/SK3_window.txt}
  SK4: {tt: saskatoon_bands/SK4.txt, tt_windows: saskatoon_bands/SK4_window.txt}
  SK5: {tt: saskatoon_bands/SK5.txt, tt_windows: saskatoon_bands/SK5_window.txt}
