"""Refuse a request that cannot fit, before the machine starts to swap."""

_ALWAYS_FITS = 2**26


def refuse_beyond_memory(what: str, entries: float, advice: str = "") -> None:
    """`entries` counts float64 numbers."""
    if entries < _ALWAYS_FITS:
        return
    import psutil

    if (needed := 8 * entries) > (total := psutil.virtual_memory().total):
        sizes = f"needs about {needed / 1e9:,.0f} GB, and this machine has {total / 1e9:,.0f} GB"
        raise MemoryError(f"{what} {sizes}. {advice}".strip())
