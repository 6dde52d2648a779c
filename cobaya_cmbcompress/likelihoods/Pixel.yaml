# The largest error allowed in -2 ln L, summed over blocks. 0 means the dense formula.
tolerance: 0.02
# Hold higher multipoles at the fiducial spectrum, for use beside a high-l likelihood.
free_lmax:
speed: 200
