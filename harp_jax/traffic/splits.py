"""Divides a series in time order, so that no model is judged on its past."""

LEAST_MATRICES = 8


def split_series(count: int) -> dict[str, range]:
    """75% for training, then 12.5% each for validation and test."""
    validation, test = count * 3 // 4, count * 7 // 8
    return {
        "train": range(validation),
        "validation": range(validation, test),
        "test": range(test, count),
        "all": range(count),
    }
