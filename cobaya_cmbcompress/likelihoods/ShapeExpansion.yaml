# The largest error allowed in -2 ln L, summed over blocks. Beyond it, the pixels are used.
tolerance: 0.1
speed: 4000
