# exact, gaussian, two_sided, bartlett or offset_lognormal.
# Default: exact on pixel blocks, and two_sided on band powers.
form:
speed: 20000
