"""95% intervals with the group as the sample."""

import numpy as np
import pandas as pd
from scipy import stats

ALPHA = 0.05
POWER = 0.8
AGREEMENT = 1e-12
PROPORTION, DIFFERENCE, UNBOUNDED = (0.0, 1.0), (-1.0, 1.0), (-np.inf, np.inf)


def intervals(samples: pd.Series, by: list[str], bounds: tuple[float, float] = PROPORTION) -> pd.DataFrame:
    """A t-interval for each value of the index levels `by`, and a two-sided p-value against zero.

    Where all groups agree, a t-interval has no width. Then `exact` is set, and the interval allows for
    the largest share of differing groups that this many could have missed (Clopper-Pearson).
    """
    found = samples.groupby(level=by).agg(["mean", "std", "count"])
    mean, count, (low, high) = found["mean"], found["count"], bounds
    exact = ~(found["std"] > AGREEMENT)
    error = (found["std"] / np.sqrt(count)).mask(exact)
    half = stats.t.ppf(1 - ALPHA / 2, count - 1) * error
    missed = 1 - (ALPHA / 2) ** (1 / count)
    # A sign test stands in for the t-test there.
    agreed_p = np.where(mean.abs() > AGREEMENT, 0.5 ** (count - 1.0), 1.0)
    return pd.DataFrame(
        {
            "estimate": mean,
            "ci_low": (mean - half).mask(exact, mean - missed * (mean - low)).clip(low, high),
            "ci_high": (mean + half).mask(exact, mean + missed * (high - mean)).clip(low, high),
            "groups": count,
            "exact": exact,
            "p": np.where(exact, agreed_p, 2 * stats.t.sf((mean / error).abs(), count - 1)),
        }
    )


def holm(p_values: pd.Series) -> pd.Series:
    """Holm's step-down correction, which holds however the tests depend on each other."""
    ordered = p_values.sort_values(kind="stable")
    return (ordered * np.arange(len(ordered), 0, -1)).cummax().clip(upper=1).reindex(p_values.index)
