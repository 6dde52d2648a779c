kind: spectrum
description: Published MAX flat band powers, with the windows of the simulated stand-in
quantity: dT
unit: uK
blocks:
  HR: {tt: max_bands/HR.txt, tt_windows: max_bands/HR_window.txt}
  ID: {tt: max_bands/ID.txt, tt_windows: max_bands/ID_window.txt}
  SH: {tt: max_bands/SH.txt, tt_windows: max_bands/SH_window.txt}
