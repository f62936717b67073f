"""Regression with normal errors and an outcome that is censored at zero."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

import jaxmetrics as jm


def loss(fitted, y, log_sigma):
    """Minus the log-likelihood of one row."""
    sigma = jnp.exp(log_sigma)
    return -jnp.where(y > 0, norm.logpdf(y, fitted, sigma), norm.logcdf(-fitted / sigma))


def mean(fitted, log_sigma):
    """Of the censored outcome."""
    sigma = jnp.exp(log_sigma)
    return fitted * norm.cdf(fitted / sigma) + sigma * norm.pdf(fitted / sigma)


def tobit(formula, data, **options):
    return jm.minimize(formula, data, loss, extra={"log_sigma": 0}, mean=mean, likelihood=True, **options)


def tobit_on_arrays(X, y, **options):
    """The last coefficient is `log_sigma`."""

    def of_params(params, X, y):
        return loss(X @ params[:-1], y, params[-1])

    return jm.core.minimize(of_params, np.zeros(X.shape[1] + 1), X, y, likelihood=True, **options)
