# The simulated spectrum of Gupta & Heavens (2002). Each ref is the paper's wrong fiducial model,
# from which MOPED finds the best fit. The truth is Omega_L = 0.7, H0 = 65, Omega_cdm = 0.254.
theory:
  cobaya_cmbcompress.SpectrumLibrary:
    theory:
      camb:
        extra_args:
          lens_potential_accuracy: 0
          DoLensing: false
          AccuracyBoost: 1.5  # at 1, these data see CAMB's numerical noise: 0.2 in χ²
          num_massive_neutrinos: 0

likelihood:
  cmb:
    class: cobaya_cmbcompress.MOPED  # BandPowers is the paper's Eq. 3
    dataset: gupta_heavens_sim_1500  # or gupta_heavens_sim_300

params:
  Omega_L:
    prior: {min: 0.4, max: 0.9}
    ref: 0.758
    proposal: 0.002
    drop: true
    latex: \Omega_\Lambda
  H0:
    prior: {min: 40, max: 100}
    ref: 69.8
    proposal: 0.1
    latex: H_0
  Omega_cdm:
    prior: {min: 0.05, max: 0.6}
    ref: 0.254
    proposal: 0.002
    drop: true
    latex: \Omega_\mathrm{cdm}
  ombh2:
    value: "lambda H0: 0.05 * (H0 / 100)**2"
    derived: false
  omch2:
    value: "lambda Omega_cdm, H0: Omega_cdm * (H0 / 100)**2"
    derived: false
  omk:
    value: "lambda Omega_L, Omega_cdm: 1 - Omega_L - Omega_cdm - 0.05"
    derived: false
  As: 2.0e-9
  ns: 1
  mnu: 0
  tau: 0

sampler:
  mcmc:
    Rminus1_stop: 0.02

output: chains/gupta_heavens
