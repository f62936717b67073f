"""Python code read as R reads it, where the two differ in more than spelling."""

import ast
import functools
import re
from typing import Any

OWN_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
"""They work on single values, so they stay plain Python."""
_LONGEST_SUM, _RUN = 100, 32


def parse_expression(source: str) -> ast.expr:
    return ast.parse(source.strip(), mode="eval").body


def with_loose_logic(code: str) -> str:
    """`a == 0 & b` is `(a == 0) & b`. Python's `and` and `or` bind so. `code` must hold no strings."""
    if "&" not in code and "|" not in code:
        return code
    text, nodes = code.strip().encode(), ast.walk(parse_expression(code))
    spans = [
        range(node.col_offset, node.end_col_offset or 0) for node in nodes if isinstance(node, OWN_SCOPES)
    ]

    def loosened(match: re.Match[bytes]) -> bytes:
        if any(match.start() in span for span in spans):
            return match[0]
        return b" and " if match[0] == b"&" else b" or "

    return re.sub(rb"[&|]", loosened, text).decode()


def _summed(terms: list[tuple[ast.operator, ast.expr]]) -> ast.expr:
    (sign, total), *rest = terms
    total = ast.UnaryOp(ast.USub(), total) if isinstance(sign, ast.Sub) else total
    return functools.reduce(lambda left, term: ast.BinOp(left, *term), rest, total)


class Elementwise(ast.NodeTransformer):
    """Turns `and` and `or` back into `&` and `|`, and `~a > 0` into `~(a > 0)`."""

    def visit(self, node: ast.AST) -> Any:
        return node if isinstance(node, OWN_SCOPES) else super().visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        return functools.reduce(
            lambda left, right: ast.BinOp(left, operator, right), map(self.visit, node.values)
        )

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        left = node.left
        has_brackets = left.col_offset != node.col_offset
        if isinstance(left, ast.UnaryOp) and isinstance(left.op, ast.Invert) and not has_brackets:
            return ast.UnaryOp(
                ast.Invert(),
                self.visit(ast.copy_location(ast.Compare(left.operand, node.ops, node.comparators), node)),
            )
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """A very long sum is bracketed in runs, since Python's tools for code recurse once for each term."""
        terms: list[tuple[ast.operator, ast.expr]] = []
        first: ast.expr = node
        while isinstance(first, ast.BinOp) and isinstance(first.op, ast.Add | ast.Sub):
            terms.append((first.op, self.visit(first.right)))
            first = first.left
        if not terms:
            return self.generic_visit(node)
        terms = [(ast.Add(), self.visit(first)), *reversed(terms)]
        if len(terms) > _LONGEST_SUM:
            terms = [(ast.Add(), _summed(terms[k : k + _RUN])) for k in range(0, len(terms), _RUN)]
        return _summed(terms)
