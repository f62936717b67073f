"""Formulas and frames as people write and keep them."""

import decimal
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import close, from_r, same_fit

import jaxmetrics as jm

R = from_r("ols")
FORMULA = "lwage ~ educ + I(exper^2) + female + kids + C(numdep > 3)"
ALL = {"weights": "w", "cluster": "tenure"}


def column_of(term, **columns):
    """The values of a one-column term, from a fit in which it is the outcome."""
    fit = jm.ols(f"{term} ~ 1", columns)
    return fit.fitted + fit.resid


@pytest.mark.parametrize(
    ("term", "x", "expected"),
    [
        ("I(x^2)", [1, 2, 3, 4], [1, 4, 9, 16]),
        ("I(-x^2 + 2*x^-1)", [1, 2], [1, -3]),
        ("I(x**2)", np.int32([50000, 1]), [2.5e9, 1]),
        ("square(x)", np.int8([100, 3]), [1e4, 9]),
        ("I(x - 5)", np.uint8([1, 9]), [-4, 4]),
        ("I(x * x)", np.int64([2**60, 2**59]), [2.0**120, 2.0**118]),
        ("I((x > 0) + (x > 1))", [0, 1, 2], [0, 1, 2]),
        ("I(~x & (x == 0))", [0, 1], [1, 0]),
        ("x / 2 - 1", [2, 6], [0, 2]),
        ("{x + 1}", [decimal.Decimal("0.5"), decimal.Decimal(2)], [1.5, 3]),
        ("I(x == 'a ~ b^2 | c')", ["a ~ b^2 | c", "d"], [1, 0]),
        ("I(x.dt.year^4)", pd.to_datetime(["2000-01-01", "2010-01-01"]), [2000**4, 2010**4]),
        ("I(x.apply(lambda v: abs(v)))", [-1, 2], [1, 2]),
        ("I(x > 0)", [-1, np.nan, 2], [0, 1]),
        ("I(x.fillna(0) + 1)", [1, np.nan, 2], [2, 1, 3]),
        ("I(x - x.shift())", [1, 2, np.nan, 4, 8], [1, 4]),
    ],
)
def test_arithmetic_means_what_it_says(term, x, expected):
    close(column_of(term, x=x), expected, atol=1e-14)


@pytest.mark.parametrize(
    "terms", ["kids:educ", "0 + kids * factor(married)", "kids / factor(married)", "kids:factor(married)"]
)
def test_categories_span_what_they_do_in_r(wage1, terms):
    fit = jm.ols(f"lwage ~ {terms}", wage1)
    close(fit.loss, R[terms])
    assert not fit.dropped


def test_names_and_codings(wage1):
    fit = jm.ols(
        "lwage ~ (educ + kids)^2 + C( numdep ,Treatment(6), levels=[6,5,4,3,2,1,0,9]):I(exper ** 2)", wage1
    )
    assert list(fit.coef.index[:6]) == [
        *("Intercept", "educ", "kids[T.none]", "kids[T.one]", "educ:kids[T.none]", "educ:kids[T.one]")
    ]
    assert fit.coef.index[-1].endswith("[0]:I(exper^2)")
    close(jm.ols("lwage ~ C(kids, Sum)", wage1).coef, R["sum_coding"])
    dot = jm.ols("log(wage) ~ . - kids", wage1[["wage", "educ", "kids", "w"]], weights="w")
    assert list(dot.coef.index) == ["Intercept", "educ"]


def test_lookups_ignore_spacing_the_power_sign_and_the_order_of_factors(wage1):
    fit = jm.ols("lwage ~ educ:female + I(exper**2)", wage1)
    for name in ("I(exper^2)", "I(exper ** 2)", " I( exper ^ 2 )"):
        assert name in fit.coef
        assert fit.coef[name] == fit.coef.loc[name] == fit.coef[[name]].item() == fit.coef.iloc[1]
        close(fit.vcov.loc[name, name], fit.se.iloc[1] ** 2)
    assert fit.conf_int().loc["female:educ"].equals(fit.conf_int().iloc[2])
    with pytest.raises(KeyError, match="nearest is 'educ:female'"):
        fit.coef["educ:fem"]


def with_gaps(frame):
    frame = frame.copy()
    for row, name in enumerate(["lwage", "educ", "female", "kids", "w", "tenure"]):
        frame[name] = frame[name].where(frame.index != row)
    return frame


KEPT_AS = {
    "plain": lambda f: f,
    "shuffled": lambda f: f.sample(frac=1, random_state=0),
    "repeated index": lambda f: f.set_axis(f.index % 3),
    "multi-level index": lambda f: f.set_index(["tenure", "kids"]),
    "nullable": lambda f: f.convert_dtypes().astype({"female": "boolean"}),
    "arrow-backed": lambda f: f.astype({"female": "boolean"}).convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda f: f.astype(object).where(f.notna(), None),
    "objects with NA": lambda f: f.astype(object).where(f.notna(), pd.NA),
    "categorical": lambda f: f.astype(
        {"kids": pd.CategoricalDtype(["", "more", "none", "one"]), "tenure": "category"}
    ),
    "narrow": lambda f: f.astype({"exper": "int8", "educ": "float32", "w": "float16"}),
    "huge ids": lambda f: f.assign(tenure=f.tenure.astype("Int64") + 2**60),
    "dict": lambda f: f.to_dict("list"),
    "polars": lambda f: pl.from_pandas(f.convert_dtypes().astype({"female": "boolean"})),
    "polars categories": lambda f: pl.from_pandas(f, nan_to_null=False).cast({"kids": pl.Categorical}),
    "polars huge ids": lambda f: pl.from_pandas(f.assign(tenure=f.tenure.astype("Int64") + 2**60)),
    "arrow": lambda f: pa.Table.from_pandas(f.convert_dtypes()),
    "arrow dictionary": lambda f: pa.Table.from_pandas(f.astype({"kids": "category"})),
}


@pytest.mark.parametrize("kept_as", KEPT_AS.values(), ids=KEPT_AS)
def test_any_storage_with_gaps_gives_the_clean_frames_fit(wage1, kept_as):
    clean, data = jm.ols(FORMULA, wage1[6:], **ALL), kept_as(with_gaps(wage1))
    fit = jm.ols(FORMULA, data, **ALL)
    same_fit(fit, clean)
    assert list(fit.coef.index) == list(clean.coef.index)
    assert "520 (left out: 6 rows with missing values)" in str(fit.summary())
    close(fit.slopes(["female", "kids"]), clean.slopes(["female", "kids"]))
    assert fit.predict(data).isna().sum() == 3


def test_rows_keep_their_labels_and_an_emptied_category_has_no_column(wage1):
    frame = wage1.assign(educ=wage1.educ.where(wage1.kids != "more")).set_axis(wage1.index.map("id{}".format))
    fit = jm.ols("lwage ~ kids + scale(educ)", frame)
    assert list(fit.coef.index) == ["Intercept", "kids[T.one]", "scale(educ)"]
    same_fit(fit, jm.ols(fit.formula, frame.dropna()))
    assert fit.resid.index.equals(frame.dropna().index)
    assert fit.fitted.index.equals(fit.resid.index)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("years of school", "`years of school`"),
        ("years of school", "Q('years of school')"),
        ("éducation", "éducation"),
        (unicodedata.normalize("NFD", "éducation"), "éducation"),
        ("Sepal.Length", "Sepal.Length"),
        ("yield", "yield"),
        ("C", "C"),
        ("log", "log"),
        ("µm", "µm"),
        ("a^b ~ (c|d)", "`a^b ~ (c|d)`"),
        (1990, "`1990`"),
    ],
)
def test_any_column_name_works(wage1, name, written):
    formula = "lwage ~ {0} + log({0} + 1) + C(female)"
    same_fit(
        jm.ols(formula.format(written), wage1.rename(columns={"educ": name})),
        jm.ols(formula.format("educ"), wage1),
    )


def test_the_callers_functions_and_constants_are_captured(wage1):
    def capped(x):
        return np.minimum(x, 15)

    cutoff = 12
    fit = jm.ols("lwage ~ capped(exper) + I(educ > cutoff) + pd.cut(tenure, [-1, 5, 50])", wage1)
    cutoff = 0
    same_fit(fit, jm.ols("lwage ~ minimum(exper, 15) + I(educ > 12) + I(tenure > 5)", wage1))
    close(fit.predict(wage1[cutoff:3]), fit.fitted[:3])


def test_a_term_that_depends_on_other_rows_is_frozen_or_refused(wage1):
    fit = jm.ols("lwage ~ I((educ - educ.mean()) / np.std(educ))", wage1)
    close(fit.predict(wage1[:2]), fit.fitted[:2])
    for term in (
        "I(educ.rank())",
        "pd.qcut(exper, 3, labels=False)",
        "I(educ.groupby(kids).transform('mean'))",
    ):
        with pytest.raises(ValueError, match="depends on the other rows"):
            jm.ols(f"lwage ~ {term}", wage1).predict(wage1[:2])
    with pytest.raises(ValueError, match="not consecutive periods"):
        jm.ols("lwage ~ educ.shift()", wage1.assign(t=-wage1.index), time="t")


@pytest.mark.parametrize("odd", ["1,5", "12%", "1 200", "$3.50", ".", "n/a"])
@pytest.mark.parametrize("formula", ["y ~ x", "x ~ y", "y ~ log(x)", "y ~ I(2 * x)", "y ~ I(x > 2)"])
def test_numbers_kept_as_text_are_refused(formula, odd):
    data = {"y": np.arange(6.0), "x": ["1", "2", odd, "4", "4", "2"]}
    with pytest.raises(ValueError, match=r"'x' holds numbers as text.*C\(x\)") as error:
        jm.ols(formula, data)
    assert repr(odd) in str(error.value)
    assert len(jm.ols("y ~ C(x)", data).coef) == 4


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("lwage ~ educ + educ^2", r"write I\(educ\^2\)"),
        ("lwage ~ educ**2", r"write I\(educ\^2\)"),
        ("lwage ~ (log(wage))^2", r"write I\(log\(wage\)\^2\)"),
        ("lwage ~ educ * educ", r"write I\(educ\^2\)"),
        ("lwage ~ educ:educ", r"write I\(educ\^2\)"),
        ("lwage ~ educ / 100", r"inside I\(\)"),
        ("lwage ~ 2 * educ", r"inside I\(\)"),
        ("lwage ~ educ | kids", r"C\(name\)"),
        ("lwage ~ log(tenure)", r"log\(tenure\) is infinite or undefined in 163 of 526 rows"),
        ("sqrt(tenure - 1) ~ educ", "undefined in 163 of"),
        ("lwage ~ I(endless > 0)", "endless is infinite or undefined in 1 of"),
        ("lwage ~ I(log(tenure).diff())", "cannot evaluate"),
        ("lwage ~ edcu", "no column 'edcu'; the nearest is 'educ'"),
        ("lwage ~ log(Educ)", "no column 'Educ'; the nearest is 'educ'"),
        ("lwage ~ `years educ`", "no column 'years educ'"),
        ("lwage ~ log(outside)", "no column 'outside'"),
        ("lwage ~ lgo(educ)", "unknown function 'lgo'"),
        ("lwage ~ educ exper", "cannot read"),
        ("lwage ~ educ +", "cannot read"),
        ("lwage ~ log(educ", "unbalanced"),
        ("lwage educ", "one ~"),
        ("~ educ", "needs an outcome"),
        ("lwage ~", "nothing after"),
        ("lwage ~ 0", "no terms"),
        ("lwage ~ lwage + educ", "also a regressor"),
        ("lwage + wage ~ educ", "for a fit to each, cbind"),
        ("kids ~ educ", "'kids' must hold numbers"),
        ("poly(wage, 2) ~ educ", r"one column; it has shape \(526, 2\)"),
        ("lwage ~ I(educ.mean())", "value for each of 526 rows"),
        ("lwage ~ day", r"Write C\(day\)"),
        ("lwage ~ C(kids, Treatment('two'))", "cannot code"),
        ("lwage ~ C(kids, levels=['one', 'none'])", "'more'"),
        ("lwage ~ empty", "no rows are left of 526: 'empty' is missing in 526"),
        ("lwage ~ educ + C(id)", r"more coefficients \(527\) than rows \(526\); C\(id\) alone has 525"),
    ],
)
def test_a_bad_formula_names_its_fault(wage1, formula, message):
    outside = np.ones(526)
    endless = np.append(outside[1:], np.inf)
    frame = wage1.assign(endless=endless, empty=None, id=wage1.index, day=pd.Timestamp("2020-01-01"))
    with pytest.raises(ValueError, match=message):
        jm.ols(formula, frame)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"y": [1, 2, 3], "x": [1, 2]}, {}, r"'y' \(3,\), 'x' \(2,\)"),
        ({"y": np.ones((3, 1)), "x": [1, 2, 3]}, {}, r"'y' \(3, 1\)"),
        ({"y": [], "x": []}, {}, "no rows are left of 0"),
        (pd.DataFrame(np.eye(3), columns=list("yxx")), {}, "2 columns named 'x'"),
        (None, {"weights": [1, -1, 1]}, "negative in 1 row"),
        (None, {"weights": [1, np.inf, 1]}, "infinite in 1 row"),
        (None, {"weights": [0, 0, 0]}, "weight is zero"),
        (None, {"weights": [1, 1]}, "each of the 3 rows"),
        (None, {"weights": pd.Series([1, 2, 3], [2, 1, 0])}, "index is not the data's"),
        (None, {"freq_weights": [1, 1.5, 1]}, "not whole"),
        (None, {"weights": "x", "freq_weights": "x"}, "not both"),
    ],
)
def test_bad_data_gives_the_sizes(data, options, message):
    with pytest.raises(ValueError, match=message):
        jm.ols("y ~ x", {"y": [1, 2, 4], "x": [1, 2, 3]} if data is None else data, **options)


def test_an_option_named_like_a_column_keeps_both_in_the_mask():
    data = pd.DataFrame({"y": [1, 2, 4, 3, 9], "x": [np.nan, 2, 3, 4, 5]})
    assert jm.ols("y ~ x", data, weights=pd.Series([1, np.nan, 1, 1, 1], name="x")).nobs == 3


def test_half_a_million_float32_rows_give_the_float64_answer(rng):
    x, noise = rng.normal(size=(2, 500_000)).astype(np.float32)
    data = {"x": x + 100, "y": x + noise}
    close(jm.ols("y ~ x", data).coef[::-1], np.polyfit(data["x"].astype(float), data["y"].astype(float), 1))
