"""Any text gives a result or a clear error."""

import contextlib
import warnings

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jaxmetrics as jm
from jaxmetrics.data.formulas.frames import Frame
from jaxmetrics.data.problem import read_problem
from jaxmetrics.data.vcov import VcovOptions
from jaxmetrics.models.nonlinear.nls import nonlinear_method

DATA = {
    "y": [1.0, 3, 2, 5, 4, 7, 9],
    "x": [1.0, 2, 3, 4, 5, 6, 7],
    "a b": [2.0, 1, 4, 1, 5, 9, 2],
    "g": list("uvuvuvw"),
}
SYMBOLS = [
    *"+-*/^()[]{}<>=,.:~|&!`'\"%@#\\ ",
    "**",
    "==",
    "0",
    "1",
    "2.5",
    "1e999",
    "9^9^9",
    "None",
    "if",
    "é",
]
NAMES = ["x", "y", "g", "`a b`", "k", "b", "exp(", "I(", "C(", "np.", "where(", "power(", "cbind(", "g[T.v]"]
words = st.lists(st.sampled_from(SYMBOLS + 3 * NAMES), max_size=9).map("".join)
expressions = st.recursive(
    st.sampled_from(["x", "g", "k", "b", "`a b`", "0", "2", "'u'", "pi", "1e308", "None"]),
    lambda parts: st.builds(
        str.format,
        st.sampled_from(
            [f"{{}} {symbol} {{}}" for symbol in [*"+-*/^<>=%&|:,@", "==", "//", "<<", "and"]]
            + [
                "({})",
                "-{}",
                "~{}",
                "exp({})",
                "I({})",
                "C({})",
                "{}[{}]",
                "maximum({}, {})",
                "{}.T",
                "{}({})",
            ]
        ),
        parts,
        parts,
    ),
    max_leaves=5,
)
texts = words | expressions | st.text(max_size=12)
DEEP = [
    "(" * 300 + "x" + ")" * 300,
    "-" * 3000 + "x",
    "+".join(["k * x"] * 1500),
    "(x + g)^999999999",
    "I(x + 9^9^9)",
]


def with_deep_examples(test):
    for text in DEEP:
        test = example(text)(test)
    return settings(max_examples=400)(given(texts)(test))


@contextlib.contextmanager
def result_or_clear_error():
    with warnings.catch_warnings(action="ignore"):
        try:
            yield
        except ValueError as error:
            message, kind = str(error), type(error)
        else:
            return
    assert kind.__module__.startswith(("builtins", "jaxmetrics")), message
    assert "_c0_" not in message, message


@pytest.fixture(scope="module")
def fit():
    return jm.ols("y ~ x + `a b` + g", DATA)


@with_deep_examples
def test_hypotheses(fit, text):
    with result_or_clear_error():
        assert 0 <= fit.test(text).pvalue <= 1


@with_deep_examples
def test_linear_formulas(text):
    with result_or_clear_error():
        assert np.isfinite(jm.ols(f"y ~ {text}", DATA).fitted).all()


@with_deep_examples
def test_nonlinear_formulas(text):
    """Up to the trace of the mean, since fitting would compile for each."""
    with result_or_clear_error():
        frame = Frame(DATA)
        method = nonlinear_method(f"y ~ b + k * ({text})", frame, VcovOptions(), None, {"b": 1, "k": 1})
        problem, design, encoded = read_problem(
            method.formula, frame, method.equation.parsed, None, None, method.options
        )
        method.check(problem.sample, design)
        assert method.function.run(lambda program, *_: program, np.ones(2), design.assemble(encoded, 7))
