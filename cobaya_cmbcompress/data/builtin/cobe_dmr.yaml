# Files are read from <packages_path>/data/cobe_dmr, where cobaya-install puts them.
kind: map
description: COBE DMR 4-year 53 GHz map (NASA COBE team), as repackaged at the University of Oslo
map: cobe_dmr_53GHz_n16.dat
unit: uK
beam: cobe_dmr_beam.dat
pixel_window: pixwin_n16.dat
project_out: dipole
lmax: 47
