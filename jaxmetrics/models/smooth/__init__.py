"""Models that are a smooth loss: Poisson, logit, Huber, expectiles and the user's own."""
