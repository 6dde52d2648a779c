# SlopeGrid has no options of its own.
speed: 10000
