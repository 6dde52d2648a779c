# The Sachs-Wolfe TT spectrum. It takes two parameters:
#   Q  the quadrupole in µK, with C_2 = 4πQ²/5
#   n  the primordial index; there is no model outside -3 < n < 3
stop_at_error: true
speed: 20000
