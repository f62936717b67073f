import jax
import numpy as np
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
