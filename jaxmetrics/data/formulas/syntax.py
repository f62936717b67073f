"""The Python expressions inside formulas, in which `^` is a power and any column's name can be used."""

import ast
import dataclasses
import re
import textwrap
import unicodedata
from collections.abc import Collection

from jaxmetrics.data.formulas.dialects import spelt_here
from jaxmetrics.data.formulas.logic import Elementwise, parse_expression, with_loose_logic
from jaxmetrics.runtime.faults import InputError

_TEXT = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_TOKEN = re.compile(
    rf"""\bQ\((?P<patsy>{_TEXT})\)|(?P<text>{_TEXT})|`(?P<quoted>[^`]+)`"""
    r"|(?<![\w.])(?P<name>[^\W\d][\w.]*)(?P<call>\s*\(|\s*=(?!=))?"
)
_MOST_SHOWN = 200
_ALIAS = re.compile(r"\b_[ct]\d+_\b")
_SPELLING = re.compile(rf"{_TEXT}| \*\* |{_ALIAS.pattern}")


@dataclasses.dataclass(frozen=True)
class Expression:
    """Python `source` in which each column has a plain alias.

    Attributes:
        name: The canonical spelling, as tables show it.
        source: The code.
        columns: Pairs of alias and column.
        family: Such as `lag(x, 0:4)`, if it is one of several that were written at once.
        may_be_infinite: As `log(dose)` may be, in a nonlinear mean that stays finite.
    """

    name: str
    source: str
    columns: tuple[tuple[str, str], ...]
    family: str = dataclasses.field(default="", compare=False)
    may_be_infinite: bool = dataclasses.field(default=False, compare=False)

    @property
    def is_column(self) -> bool:
        return bool(_ALIAS.fullmatch(self.source))

    @property
    def tree(self) -> ast.expr:
        return parse_expression(self.source)

    def part(self, node: ast.expr) -> "Expression":
        return _expression(node, dict(self.columns))


def _expression(node: ast.expr, columns: dict[str, str]) -> Expression:
    def spell(match: re.Match[str]) -> str:
        if match[0] not in columns:
            return "^" if match[0] == " ** " else match[0]
        column = columns[match[0]]
        return column if match[0] == source or column.replace(".", "_").isidentifier() else f"`{column}`"

    source = ast.unparse(node)
    used = {
        name.id: columns[name.id]
        for name in ast.walk(node)
        if isinstance(name, ast.Name) and name.id in columns
    }
    return Expression(_SPELLING.sub(spell, source), source, tuple(used.items()))


def checked_formula(formula: object) -> str:
    if not isinstance(formula, str):
        raise TypeError(f'formula must be text such as "y ~ x"; got {type(formula).__name__}')
    return formula


class Shielded:
    """A formula whose columns and strings are replaced by aliases, so that only its syntax is left."""

    def __init__(self, formula: str, names: Collection[str]) -> None:
        self.formula, self._names = checked_formula(formula), frozenset(names)
        self._aliases: dict[str, str] = {}
        self._columns: dict[str, str] = {}
        self._texts: dict[str, str] = {}
        self.code = " ".join(_TOKEN.sub(self._replace, unicodedata.normalize("NFC", formula)).split())

    def alias(self, column: str) -> str:
        alias = self._aliases.setdefault(column, f"_c{len(self._aliases)}_")
        self._columns[alias] = column
        return alias

    def _replace(self, match: re.Match[str]) -> str:
        if match["text"]:
            alias = f"_t{len(self._texts)}_"
            self._texts[alias] = match["text"]
            return alias
        if not match["name"]:
            return self.alias(match["quoted"] or match["patsy"][1:-1])
        # The longest column wins, so that both `Sepal.Length` and `x.mean()` work. `C(C)` calls a function.
        parts = match["name"].split(".")
        for length in range(len(parts) - bool(match["call"]), 0, -1):
            if (column := ".".join(parts[:length])) in self._names:
                return self.alias(column) + match[0][len(column) :]
        return match[0]

    def restore(self, code: str) -> str:
        known = self._columns | self._texts
        return re.sub(r"_[ct]\d+_", lambda match: known.get(match[0], match[0]), code)

    @property
    def advice(self) -> str:
        """For a formula that cannot be read, if a column's name is the cause."""
        bare = re.sub(r"`[^`]*`", "", self.formula)
        odd = [name for name in self._names if not name.replace(".", "_").isidentifier() and name in bare]
        odd = [name for name in odd if not name.isdecimal()]
        return f". A name with spaces or symbols goes in backticks: `{max(odd, key=len)}`" if odd else ""

    def expression(self, code: str) -> Expression:
        """Read a stretch of `self.code`."""
        shown = textwrap.shorten(self.restore(code), _MOST_SHOWN, placeholder=" ...")
        if re.search(r"\bI\( ?[\w.]+ ?=(?!=)", code):
            raise InputError(f"a comparison is written with ==; got {shown!r}")
        try:
            source = with_loose_logic(code.replace("^", "**"))
            node = parse_expression(_ALIAS.sub(lambda match: self._texts.get(match[0], match[0]), source))
            return _expression(Elementwise().visit(node), self._columns)
        except (RecursionError, MemoryError):
            raise InputError(
                f"{shown!r} is nested too deeply for a formula; make it a column first"
            ) from None
        except (SyntaxError, ValueError):
            raise InputError(
                f"cannot read {shown!r} in the formula {self.formula!r}{self.advice or spelt_here(shown)}"
            ) from None

    def sides(self) -> tuple[str, str]:
        """The code before and after the `~`. Another `~` inside brackets is Python's "not"."""
        depth, places = 0, []
        for place, character in enumerate(self.code):
            depth += (character in "([{") - (character in ")]}")
            if character == "~" and depth == 0:
                places.append(place)
        if len(places) != 1 or depth:
            fault = "has unbalanced brackets" if depth else 'must have one ~, as in "y ~ x"'
            raise InputError(f"the formula {self.formula!r} {fault}")
        return self.code[: places[0]].strip(), self.code[places[0] + 1 :].strip()
