"""What the likelihoods and theories need from the Cobaya run that hosts them."""
