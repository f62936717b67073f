"""Write api.md from the docstrings. Run this after changing one; a test checks that the page is current."""

import inspect
import re
from pathlib import Path

import jaxmetrics as jm
from jaxmetrics import core, inference, losses, sklearn
from jaxmetrics.models.fits.bootstrap import Bootstrap
from jaxmetrics.models.fits.several import Several
from jaxmetrics.models.linear.double_selection import DoubleSelectionFit
from jaxmetrics.models.linear.fit import LinearFit
from jaxmetrics.models.linear.gls_fit import GLSFit
from jaxmetrics.models.nonlinear.fit import NonlinearFit
from jaxmetrics.models.nonlinear.network_fit import NetworkFit
from jaxmetrics.models.penalized.fit import PenalizedFit
from jaxmetrics.models.quantile.fit import QuantileFit
from jaxmetrics.models.quantile.process import QuantileProcess
from jaxmetrics.models.smooth.fit import LossFit
from jaxmetrics.models.smooth.huber import HuberFit
from jaxmetrics.report.table import Table

PAGE = Path(__file__).with_name("api.md")
RESULTS = [
    *(jm.Fit, LinearFit, GLSFit, DoubleSelectionFit, NonlinearFit, NetworkFit, PenalizedFit),
    *(LossFit, HuberFit, Several, QuantileFit, QuantileProcess, jm.Grouped, Bootstrap, Table),
]


def _signature(item):
    """Without annotations, or the fields that a structure fills for itself."""
    derived = [name for name, field in getattr(item, "__dataclass_fields__", {}).items() if not field.repr]
    kept = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(item).parameters.items()
        if name != "self" and name not in derived
    ]
    return str(inspect.Signature(kept))


def _prose(item):
    """The docstring as Markdown. Its examples are left to `help()`."""
    text = re.sub(r"\n\n>>>.*", "", inspect.cleandoc(item.__doc__ or ""), flags=re.DOTALL)
    text = re.sub(r"^(Args|Attributes):\n", r"\1:\n\n", text, flags=re.MULTILINE)
    text = re.sub(r"^Returns:\n +(\w)", lambda match: f"Returns {match[1].lower()}", text, flags=re.MULTILINE)
    text = re.sub(r"^    (\w[\w, ]*):", r"- `\1`:", text, flags=re.MULTILINE)
    return re.sub(r"\n {4,}", "\n  ", text)


def _members(cls, listed):
    """Those that no earlier class has shown."""
    for name in sorted(name for name in dir(cls) if not name.startswith("_")):
        member = inspect.getattr_static(cls, name)
        function = getattr(member, "fget", member)
        if inspect.isfunction(function) and function not in listed:
            listed.add(function)
            prose = _prose(function).replace("\n", "\n  ").replace("\n  \n", "\n\n")
            yield f"- `{name}{_signature(function) if function is member else ''}`" + f": {prose}" * bool(
                prose
            )


def build():
    parts, seen, listed = (
        ["# API reference", "`docs/build_api.py` writes this page from the docstrings."],
        {*RESULTS},
        set(),
    )
    for module in (jm, core, inference, losses, sklearn):
        parts.append(f"## `{module.__name__}`")
        for name in module.__all__:
            if callable(item := getattr(module, name)) and item not in seen:
                seen.add(item)
                takes_arguments = (
                    not inspect.isclass(item) or module is sklearn or issubclass(item, jm.ErrorStructure)
                )
                parts += [
                    f"### `{name}`",
                    f"`{name}{_signature(item)}`" if takes_arguments else "",
                    _prose(item),
                ]
    parts.append("## Results")
    for cls in RESULTS:
        listed = listed if issubclass(cls, jm.Fit) else set()
        parts += [f"### `{cls.__name__}`", _prose(cls), "\n".join(_members(cls, listed))]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build())
