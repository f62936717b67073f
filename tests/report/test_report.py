"""Summaries, tables and plots."""

import pickle
import re
from xml.etree import ElementTree

import maketables
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import close

import jaxmetrics as jm
from jaxmetrics.report.plots import smooth

AWKWARD = "<b>&_%$"


def html_rows(table):
    root = ElementTree.fromstring(table.to_html().replace("<br>", "<br/>"))
    return [["".join(cell.itertext()) for cell in row] for row in root.iter("tr")]


def test_a_table_aligns_fits_by_term(wage1):
    first = jm.ols("lwage ~ educ + female:educ", wage1)
    second = jm.ols("wage ~ exper + educ:female + educ", wage1, cluster="tenure")
    rows = html_rows(jm.table(first, second, labels={"exper": "Experience"}, digits=2))
    assert rows[:2] == [["", "(1)", "(2)"], ["", "lwage", "wage"]]
    assert [row[0] for row in rows[2:10:2]] == ["educ", "female:educ", "Experience", "Intercept"]
    assert rows[4][1:] == [f"{fit.coef['educ:female']:.2f}***" for fit in (first, second)]
    assert rows[7] == ["", "", f"({second.se['exper']:.2f})"]
    assert ["Covariance", "iid", "by tenure"] in rows
    assert ["Observations", "526", "526"] in rows
    assert [row[0] for row in html_rows(jm.table(second, terms=["educ"], stars=False))[2:5]] == [
        "educ",
        "",
        "Estimator",
    ]


def test_users_text_stays_text(wage1):
    frame = wage1.rename(columns={"educ": AWKWARD, "lwage": "a|b"}).assign(kids=wage1.kids + "\\{~}\n")
    fit = jm.ols(f"`a|b` ~ `{AWKWARD}` + kids", frame, cluster=AWKWARD)
    for table in (fit.summary(), jm.table(fit, names=[AWKWARD], title=AWKWARD)):
        assert AWKWARD in [row[0] for row in html_rows(table)]
        assert "<b>" not in table.to_html()
        latex = table.to_latex()
        assert r"\textless{}b\textgreater{}\&\_\%\$" in latex
        assert r"\textbackslash{}\{\textasciitilde{}\}" in latex
        assert not re.search(r"(?<!\\)[%_]|<b>", latex)
        rows = [line for line in table.to_markdown().splitlines() if line.startswith("|")]
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in rows}) == 1
        assert r"\<b\>\&\_%\$" in table.to_markdown()


@pytest.mark.parametrize("scale", [1e-12, 1e-6, 1e-3, 1, 1e5, 1e12])
def test_printed_estimates_keep_their_digits_in_any_unit(wage1, scale):
    fit = jm.ols("lwage ~ educ + exper", wage1.assign(educ=wage1.educ * scale))
    row = html_rows(fit.summary())[2]
    close([float(cell) for cell in row[1:3]], [fit.coef["educ"], fit.se["educ"]], 1e-3)
    rows = html_rows(jm.table(fit))
    close([float(rows[k][1].strip("()*")) for k in (2, 3)], [fit.coef["educ"], fit.se["educ"]], 0.05)


def test_maketables_reads_a_fit(wage1):
    fit = jm.ols("lwage ~ educ + exper", wage1, vcov="HC1")
    cells = " ".join(maketables.ETable([fit], model_stats=["N", "r2", "adj_r2", "se_type"]).df.iloc[:, 0])
    assert all(text in cells for text in ("0.098", "(0.008)", "526", "0.249", "0.246", "HC1"))


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def line(ax, label):
    return next(line for line in ax.lines if line.get_label() == label).get_xydata()


def test_the_fit_plot_shows_the_curve_and_the_conditional_means(wage1, ax):
    fit = jm.ols("lwage ~ educ + I(educ^2)", wage1)
    fit.plot("fit", ax=ax)
    close(line(ax, "binned means"), wage1.groupby("educ").lwage.mean().reset_index())
    close(line(ax, "fit")[:, 1], fit.predict({"educ": line(ax, "fit")[:, 0]}))


def test_the_coefficient_plot_shows_the_intervals(wage1, ax):
    fit = jm.ols("lwage ~ educ + `$a_$`", wage1.rename(columns={"exper": "$a_$"}))
    fit.plot("coefficients", level=0.9, ax=ax)
    close(np.array(ax.collections[0].get_segments())[:, :, 0], fit.conf_int(0.9)[1:])


@pytest.mark.parametrize("kind", ["residuals", "fit"])
@pytest.mark.parametrize("x", [None, "tenure", "kids", "female", "day", "gappy"])
def test_plots_against_any_column(wage1, ax, kind, x):
    frame = wage1.assign(
        day=pd.date_range("2020-01-01", periods=526), gappy=wage1.exper.where(wage1.index > 9)
    )
    jm.ols("lwage ~ educ + exper", frame).plot(kind, x, ax=ax)
    assert ax.get_xlabel() == (x or "fitted")
    assert len(ax.collections[0].get_offsets()) == (516 if x == "gappy" else 526)
    assert all(np.isfinite(line.get_xydata()).all() for line in ax.lines)


def test_the_smoother_keeps_a_line_and_follows_a_curve(rng):
    x = rng.exponential(size=3000)
    at, values = smooth(x, 2 - 3 * x, np.ones(3000))
    close(values, 2 - 3 * at, atol=1e-10)
    at, values = smooth(np.log(x), np.log(x) ** 2 / 20 + rng.normal(size=3000) / 20, np.ones(3000), span=0.2)
    close(values[20:], at[20:] ** 2 / 20, 0, 0.04)


EVERY_MODEL = {
    "ols": lambda data: jm.ols("lwage ~ educ + kids", data),
    "fgls": lambda data: jm.fgls("lwage ~ educ + kids", data, jm.Heteroskedastic("~ educ")),
    "nls": lambda data: jm.nls("lwage ~ a * exp(b * educ)", data, {"a": 1, "b": 0}),
    "lasso": lambda data: jm.lasso("lwage ~ . - wage - kids - w", data, cv=7),
    "double selection": lambda data: jm.double_selection("lwage ~ educ + kids + exper", data, "educ"),
    "quantreg": lambda data: jm.quantreg("lwage ~ educ + kids", data),
}


@pytest.mark.parametrize("model", EVERY_MODEL.values(), ids=EVERY_MODEL)
def test_every_model_has_the_shared_outputs(wage1, model, ax):
    fit = pickle.loads(pickle.dumps(model(wage1)))
    assert "526" in repr(fit)
    assert ["Observations", "526"] in html_rows(jm.table(fit))
    assert "526" in " ".join(maketables.ETable([fit]).df.iloc[:, 0])
    close(fit.tidy().estimate, fit.coef)
    close(fit.predict(wage1), wage1.lwage - fit.resid)
    assert fit.slopes("educ").estimate.item() > 0
    for kind in ("residuals", "fit", "coefficients"):
        assert fit.plot(kind, ax=ax) is ax
