# The real COBE DMR map, with the amplitude and tilt of a flat ΛCDM spectrum from CAMB.
theory:
  camb:
    extra_args:
      lens_potential_accuracy: 0
      DoLensing: false  # lensing does nothing at l < 50, and takes most of the time
      lmax: 100

likelihood:
  cmb:
    class: cobaya_cmbcompress.Pixel
    dataset: cobe_dmr

params:
  logA:
    prior: {min: 1.5, max: 5}
    ref: {dist: norm, loc: 3, scale: 0.1}
    proposal: 0.15
    drop: true
    latex: \ln(10^{10} A_\mathrm{s})
  As:
    value: "lambda logA: 1e-10 * np.exp(logA)"
    derived: false
  ns:
    prior: {min: 0.1, max: 1.9}
    ref: {dist: norm, loc: 1, scale: 0.05}
    proposal: 0.05
    latex: n_\mathrm{s}
  pivot_scalar: 0.002
  H0: 67.32
  ombh2: 0.022383
  omch2: 0.12011
  tau: 0.0543

sampler:
  mcmc:
    Rminus1_stop: 0.02

output: chains/cobe_camb
