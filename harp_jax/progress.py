"""Progress on standard error, for work that turns out to be slow."""

from tqdm import tqdm


def progress_bar(description: str, total: int, *, shown: bool, initial: int = 0) -> tqdm:
    """A bar that appears after two seconds, and is redrawn rarely enough to suit a log file."""
    return tqdm(
        desc=description,
        bar_format="{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]",
        total=total,
        initial=initial,
        disable=not shown,
        delay=2,
        mininterval=1,
    )
