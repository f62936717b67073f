"""Each check takes the arrays, our answer and the peer's, and returns whether ours passes, with a remark."""

import numpy as np

from benchmarks.datasets import peak


def quantile_loss(data, ours, theirs):
    def losses(coefs):
        resids = (data["y"] - data["X"] @ coef for coef in coefs.reshape(data["tau"].size, -1))
        return np.array(
            [np.sum(u * (tau - (u < 0))) for u, tau in zip(resids, data["tau"].ravel(), strict=True)]
        )

    excess = np.max(losses(ours) / losses(theirs) - 1)
    return excess <= 1e-10, f"loss over peer's {excess:.0e}"


def lasso_kkt(data, ours, theirs):
    X, y, lam = data["X"], data["y"], data["lam"][:, None]

    def violation(coefs):
        force = (y - coefs @ X.T) @ X / len(y)
        distance = np.where(coefs == 0, np.abs(force) - lam, np.abs(force - lam * np.sign(coefs)))
        return np.max(distance / np.maximum(lam, 1e-6 * lam.max()))

    mine, peers = violation(ours), violation(theirs.reshape(ours.shape))
    return mine <= 1e-6, f"KKT/lam {mine:.0e}, peer {peers:.0e}"


def peak_loss(data, ours, theirs):
    def losses(params):
        return ((peak(params.T[:, :, None], data["x"], np) - data["y"]) ** 2).sum(1)

    excess = np.max(losses(ours) / losses(theirs) - 1)
    return excess <= 1e-10, f"loss over peer's {excess:.0e}"


def same_values(data, ours, theirs, tolerance=1e-8):
    difference = np.abs(ours - theirs).max() / np.abs(theirs).max()
    return difference <= tolerance, f"within {difference:.0e}"


def within_peers_tolerance(data, ours, theirs):
    """For peers that stop sooner than we do."""
    return same_values(data, ours, theirs, 1e-3)


def held_out_error(data, ours, theirs):
    """Default `LassoCV` stops too soon to be the judge, so both sides are compared with a tight run of it."""
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import PredefinedSplit

    folds = PredefinedSplit(np.arange(len(data["y"])) % 10)
    exact = (
        LassoCV(alphas=data["lam"], cv=folds, tol=1e-12, max_iter=10**5)
        .fit(data["X"], data["y"])
        .mse_path_.mean(1)
    )
    mine, peers = (np.abs(mse / exact - 1).max() for mse in (ours, theirs))
    return mine <= 1e-6, f"within {mine:.0e} of a tight run, peer {peers:.0e}"


def test_error(data, ours, theirs):
    mine, peers = (np.mean((data["y_test"] - predictions) ** 2) for predictions in (ours, theirs))
    return mine <= 1.01 * peers, f"test MSE {mine:.4f}, peer {peers:.4f}"


def same_standard_errors(data, ours, theirs):
    """The two sides draw their own resamples, so they agree only to simulation error."""
    difference = np.abs(ours.ravel() / theirs - 1).max()
    return difference <= 5 / np.sqrt(data["draws"]), f"errors within {difference:.0%}"
