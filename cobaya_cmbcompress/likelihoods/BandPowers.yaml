# Edges of the bands to estimate from pixels, each band being edge <= l < next edge.
# Default: as many bands of equal information as can each be measured.
bands:
speed: 15000
