"""Linear restrictions written as text, such as `"exper = 0, 2 * educ - tenure = 1"`."""

import ast
import itertools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from jaxmetrics.data.formulas.frames import suggestion
from jaxmetrics.data.formulas.terms import spellings, squeeze
from jaxmetrics.runtime.faults import InputError
from jaxmetrics.solvers.least_squares import factorize

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_WORD = re.compile(r"`[^`]*`|[\w.]+(\([^=]*?\))?(\[[^\]]*\])?|.")
_OPERATORS = {"^": "**"} | {symbol: symbol for symbol in "+-*/(),="}


def _as_python(text: str, names: Sequence[str]) -> str:
    """`text` with the term `names[k]` written `bk`."""
    numbers = {name: k for k, name in enumerate(names)}
    known = {key: name for key, name in spellings(tuple(names)).items() if not _NUMBER.fullmatch(key)}
    lengths = sorted({len(key) for key in known}, reverse=True)
    rest, words = squeeze(text), []
    while rest:
        keys = (
            rest[:length] for length in lengths if not re.fullmatch(r"\w\w", rest[length - 1 : length + 1])
        )
        if key := next((key for key in keys if key in known), ""):
            words.append(f"b{numbers[known[key]]}")
        elif number := _NUMBER.match(rest):
            key = number[0]
            words.append(repr(min(float(key), 1e308)))
        elif (key := rest[0]) in _OPERATORS:
            words.append(_OPERATORS[key])
        elif key in "<>!":
            raise InputError(f"a restriction must be an equation; got {text!r}")
        else:
            word = next(_WORD.finditer(rest))[0]
            raise InputError(f"the fit has no term {word!r}{suggestion(word, names)}")
        rest = rest[len(key) :]
    return " ".join(words)


def _linear_form(node: ast.expr, size: int) -> np.ndarray:
    """The multipliers of `size` terms, then the constant."""
    if isinstance(node, ast.Constant) and isinstance(node.value, float):
        return np.append(np.zeros(size), node.value)
    if isinstance(node, ast.Name):
        return (np.arange(size + 1) == int(node.id[1:])).astype(float)
    if isinstance(node, ast.UnaryOp):
        return _linear_form(node.operand, size) * (-1 if isinstance(node.op, ast.USub) else 1)
    if not isinstance(node, ast.BinOp):
        raise SyntaxError
    left, right = _linear_form(node.left, size), _linear_form(node.right, size)
    left_varies, right_varies = left[:-1].any(), right[:-1].any()
    match node.op:
        case ast.Add():
            return left + right
        case ast.Sub():
            return left - right
        case ast.Mult() if not (left_varies and right_varies):
            return left * right[-1] if left_varies else right * left[-1]
        case ast.Div() if not right_varies:
            return left / right[-1]
        case ast.Pow() if not (left_varies or right_varies):
            return np.append(left[:-1], left[-1] ** right[-1])
    raise InputError("a restriction must be linear in the coefficients; use delta() for other functions")


def _forms(text: str, names: Sequence[str]) -> list[np.ndarray]:
    forms = []
    for equation in _as_python(text, names).replace("= =", "=").split(","):
        try:
            with np.errstate(all="ignore"):
                sides = [
                    _linear_form(ast.parse(side.strip(), mode="eval").body, len(names))
                    for side in (equation if "=" in equation else equation + "= 0.").split("=")
                ]
                forms += [left - right for left, right in itertools.pairwise(sides)]
        except (SyntaxError, RecursionError, MemoryError):
            raise InputError(
                f'cannot read the restriction {text!r}; write it like "a = 0, 2 * b - c = 1"'
            ) from None
    if not all(np.isfinite(form).all() and form[:-1].any() for form in forms):
        raise InputError(f"each restriction must involve a coefficient and finite numbers; got {text!r}")
    return forms


def _independent(table: np.ndarray) -> np.ndarray:
    """Without the rows that follow from those before them. The last column is the right side."""
    sizes = np.abs(table).max(0)
    scaled = table / np.where(sizes > 0, sizes, 1)
    implied, redundant = (
        factorize(rows.T, np.ones(rows.shape[1])).dropped for rows in (scaled[:, :-1], scaled)
    )
    if (implied & ~redundant).any():
        raise InputError("the restrictions contradict each other")
    return table[~implied]


def read_restrictions(
    text: str, names: Sequence[str], terms: Mapping[str, list[int]], dropped: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Independent rows `R` and values `r` of `R b = r`. A term with several columns stands for each."""
    p = len(names)
    wholes = {
        term: [k for k in columns if not dropped[k]] for term, columns in terms.items() if term not in names
    }
    rows = []
    for form in _forms(text, [*names, *wholes]):
        row = np.append(form[:p], -form[-1])
        if (lost := dropped & (row[:p] != 0)).any():
            raise InputError(f"{names[int(lost.argmax())]} has no estimate, so it cannot be tested")
        named = [(term, weight) for term, weight in zip(wholes, form[p:-1], strict=True) if weight]
        if not named:
            rows.append(row)
            continue
        (term, weight), *more = named
        if more or row[:p].any() or not wholes[term]:
            raise InputError(
                f"{term} has {len(wholes[term])} estimated columns; name one, or test the term alone"
            )
        rows += [row + weight * (np.arange(p + 1) == k) for k in wholes[term]]
    table = _independent(np.array(rows))
    return table[:, :-1], table[:, -1]
