"""From a formula's text to its outcome and terms. formulaic does the algebra of terms."""

import ast
import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from formulaic import Formula
from formulaic.errors import FormulaicError

from jaxmetrics.data.formulas.dialects import spelt_here
from jaxmetrics.data.formulas.frames import suggestion
from jaxmetrics.data.formulas.lagging import each_lag
from jaxmetrics.data.formulas.syntax import Expression, Shielded
from jaxmetrics.runtime.faults import InputError

Term = tuple[Expression, ...]
"""The factors of a product. The constant has none."""

# formulaic reads these as the factor alone, and so would drop the power in silence.
_LONE_POWER = re.compile(r"(?:(f\d+)|\( (f\d+) \)) (?:\^|\*\*)|(?<!: )(f\d+) [*:] \3\b(?! :)")
_WORD = re.compile(r" ?((?P<name>[^\W\d][\w.]*)|\d+\.?\d*|\.\d+|\*\*|%in%|[<>=!]=|\S)")
_TRAILER = re.compile(r"(?P<bracket>[(\[]|(?<!_) \()|\.[^\W\d]\w*")
_MOST_PRODUCTS = 10**6


class Parsed(NamedTuple):
    outcome: Expression | None
    terms: tuple[Term, ...]

    @property
    def outcomes(self) -> list[Expression]:
        """Several are written `cbind(y1, y2)`."""
        if self.outcome is None or not re.match(r"c(bind)?\(", self.outcome.source):
            return [self.outcome] if self.outcome else []
        tree = self.outcome.tree
        if (
            not isinstance(tree, ast.Call)
            or tree.keywords
            or len(set(map(ast.dump, tree.args))) != len(tree.args)
            or len(tree.args) < 2
        ):
            raise InputError(
                f"write two or more different outcomes as cbind(y1, y2); got {self.outcome.name}"
            )
        return [self.outcome.part(node) for node in tree.args]


def read_outcome(text: Shielded, code: str) -> Expression:
    """As in R, the left side is arithmetic."""
    outcome = text.expression(code[1:-1] if re.fullmatch(r"\{[^{}]*\}", code) else code)
    if isinstance(tree := outcome.tree, ast.BinOp) and isinstance(tree.op, ast.Add) and code[0] != "{":
        raise InputError(
            f"for the sum as the outcome, write I({outcome.name}); for a fit to each, cbind(y1, y2)"
        )
    return outcome


def _after_brackets(code: str, start: int) -> int:
    depth = 0
    for place in range(start, len(code)):
        depth += (code[place] in "([{") - (code[place] in ")]}")
        if not depth:
            return place + 1
    return len(code)


def _words(code: str) -> Iterator[tuple[str, bool]]:
    """The operators, numbers and factors of a right side, each with whether it is a factor."""
    place = 0
    while match := _WORD.match(code, place):
        start, place = match.start(1), match.end()
        if match[1] == "{":
            place = _after_brackets(code, start)
            yield code[start + 1 : place - 1], True
            continue
        while match["name"] and (more := _TRAILER.match(code, place)):
            place = _after_brackets(code, more.end() - 1) if more["bracket"] else more.end()
        yield code[start:place], bool(match["name"])


def _refuse_operator(word: str) -> None:
    if word == "|":
        raise InputError(
            "| is reserved in formulas. For fixed effects, add C(name); for `or`, write I(a | b)"
        )
    if word in ("=", "~"):
        raise InputError(
            f"{word} has no meaning among a formula's terms, and there is no syntax for instruments. For a "
            "comparison, write I(a == b)"
        )
    if word in ("==", "!=", "<", ">", "<=", ">=", "&"):
        raise InputError(f"a comparison in a formula goes inside I(), as in I(a {word} b)")


def _numbered(
    text: Shielded, code: str, others: list[str], names: tuple[str, ...]
) -> tuple[str, list[Expression]]:
    """The right side with each factor as `f0`, `f1` and so on, and the factors."""
    numbers: dict[Expression, int] = {}

    def sum_of(factors: Iterable[Expression]) -> str:
        return " + ".join(f"f{numbers.setdefault(factor, len(numbers))}" for factor in factors)

    found, words = list(_words(code)), []
    for word, _ in () if text.advice else found:
        _refuse_operator(word)
    for word, is_factor in found:
        if word == ".":
            word = f"( {sum_of(text.expression(text.alias(name)) for name in others) or '1'} )"
        elif is_factor and re.fullmatch(r"[\w.]+", word) and text.restore(word) == word:
            raise InputError(
                f"the data has no column {word!r}{text.advice or spelt_here(word) or suggestion(word, names)}"
            )
        elif is_factor:
            factors = each_lag(text, word)
            word = sum_of(factors) if len(factors) == 1 else f"( {sum_of(factors)} )"
        _refuse_operator(word)
        words.append(":" if word == "%in%" else word)
    return " ".join(words), list(numbers)


def _with_bounded_powers(algebra: str, formula: str) -> str:
    """A power beyond the number of factors adds no term, but formulaic would try every product."""
    words, openings, group = algebra.split(), [], []
    for k, word in enumerate(words):
        if word == "(":
            openings.append(k)
        elif word == ")" and openings:
            group = words[openings.pop() : k]
        elif word.isdecimal() and words[k - 1 : k] in (["^"], ["**"]):
            count = max(sum(part.startswith("f") for part in group), 1)
            words[k] = str(power := min(int(word[:9]), count))
            if count**power > _MOST_PRODUCTS:
                raise InputError(f"the formula {formula!r} asks for too many interactions")
    if re.search(r"(f\d+ \* ){14}", algebra):
        raise InputError(f"the formula {formula!r} asks for too many interactions")
    return " ".join(words)


def _terms(text: Shielded, code: str, others: list[str], names: tuple[str, ...]) -> tuple[Term, ...]:
    algebra, factors = _numbered(text, code, others, names)
    if match := _LONE_POWER.search(algebra):
        name = factors[int(next(filter(None, match.groups()))[1:])].name
        raise InputError(
            f"in a formula, ^, ** and * make interactions. For the square of {name}, write I({name}^2)"
        )
    if re.search(r"[*/:] [\d.]|(?<![f\d])[\d.]+ [*/:]", algebra.replace("**", "^")):
        raise InputError(f"arithmetic in a formula goes inside I(), as in I(x / 100); got {text.formula!r}")
    if re.fullmatch(r"f\d+( \+ f\d+)*", algebra.strip("( )")):
        return ((), *((factor,) for factor in factors))  # formulaic's time is quadratic in a long sum
    return tuple(
        tuple(factors[int(factor.expr[1:])] for factor in term.factors if factor.expr != "1")
        for term in Formula(_with_bounded_powers(algebra, text.formula))
    )


@functools.lru_cache(maxsize=256)
def parse(formula: str, names: tuple[str, ...], candidates: tuple[str, ...]) -> Parsed:
    """`names` are all the columns, and `.` stands for the `candidates` that the outcome does not use."""
    text = Shielded(formula, names)
    left, right = text.sides()
    if not right:
        raise InputError(f'the formula {formula!r} has nothing after ~. For a constant alone, write "y ~ 1"')
    outcome = read_outcome(text, left) if left else None
    taken = {column for _, column in outcome.columns} if outcome else set()
    try:
        terms = _terms(text, right, [name for name in candidates if name not in taken], names)
    except FormulaicError as error:
        reason = re.sub(r"`f\d+`", "a term", text.restore(str(error).splitlines()[0]))
        raise InputError(f"cannot read the formula {formula!r}: {reason.rstrip('.')}{text.advice}") from None
    if not terms:
        raise InputError(f"the formula {formula!r} has no terms")
    parsed = Parsed(outcome, terms)
    if both := [one.name for one in parsed.outcomes if (one,) in terms]:
        raise InputError(f"the outcome {both[0]!r} is also a regressor")
    return parsed
