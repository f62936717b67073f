"""What to write here for things that R and Stata spell differently."""

import re

_SPELLINGS = {
    r"^ln\(": "log(x)",
    r"^ns\(": "cr(x, df=4)",
    r"^cut\(": "pd.cut(x, [0, 10, 20])",
    r"^offset\(": "I(y - x) as the outcome",
    r"^var\(": "x.var()",
    r"^interaction\(": "C(a):C(b)",
    r"^c\(": "a list as [10, 20]",
    r"^relevel\(|^C\([^(]*\b(ref|base) ?=": 'C(x, Treatment("b"))',
    r"\bas\.factor\(|^i\.": "C(x)",
    r"\bas\.(numeric|integer)\(": "I(1 * x)",
    r"\bis\.na\(": "x.isna()",
    r"%in%| in [\[(]": "x.isin([1, 2])",
    r"%%|%/%": "% and //",
    r"!(?!=)|\bnot ": "~x",
    r"(?<![\w.])p?(max|min)\((.*,|$)": "maximum(a, b) or minimum(a, b)",
    r"^[Ll]\d*\.": "lag(x)",
    r"^[Ff]\d*\.": "lead(x)",
    r"^[Dd]\.|\bnp\.diff\(": "diff(x)",
}


def spelt_here(code: str) -> str:
    """The end of a message about `code`, or no text."""
    return next((f"; write {ours}" for theirs, ours in _SPELLINGS.items() if re.search(theirs, code)), "")
