"""Fits that 0.1.0 pickled open here, and give the results that they gave there."""

import lzma
import pickle

import pytest
from stored.released_fits import STORED, USES
from support import close

import jaxmetrics as jm

FITS = pickle.loads(lzma.decompress(STORED.read_bytes()))


@pytest.mark.parametrize("name", FITS)
def test_a_released_pickle_opens_whole(name, tmp_path):
    stored, results = FITS[name]
    (path := tmp_path / "fit.pickle").write_bytes(stored)
    fit = jm.upgrade(path)
    for opened in (fit, pickle.loads(pickle.dumps(fit))):
        for use, expected in results.items():
            close(USES[use](opened), expected, 1e-6, 1e-9)
