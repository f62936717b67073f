"""A progress bar that appears only when the work turns out to be long."""

from typing import Any

_DELAY_SECONDS = 3


def progress_bar(total: Any, unit: str, shown: bool, purpose: str | None = None) -> Any:
    from tqdm import tqdm

    return tqdm(
        desc=purpose,
        total=total,
        unit=unit,
        unit_scale=unit == "row",
        delay=_DELAY_SECONDS,
        leave=False,
        disable=not shown,
    )
