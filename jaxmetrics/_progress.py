"""A progress bar that appears only when the work turns out to be long."""

from typing import Any

_DELAY_SECONDS = 3


def progress_bar(total: int, unit: str, shown: bool) -> Any:
    from tqdm import tqdm

    return tqdm(total=total, unit=unit, delay=_DELAY_SECONDS, leave=False, disable=not shown)
