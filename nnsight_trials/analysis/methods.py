"""The statistical methods in words, for the methods paragraph of a report."""

STATISTICS = (
    "The sample is the group of trials that share their stimuli, and groups with the same prompts and concepts count "
    "once. Intervals are 95% t-intervals over groups, with one pseudo-group at each bound for rates and their "
    "differences, and widened for skew otherwise. The shift is the change in the log-probability of the right choice, "
    "less that of the others, from the same prompt without the injection, after projecting out the clean preference "
    "where there are more than two choices. Accuracy and the shift are tested one-sided over each grid of layers and "
    "strengths by max-statistic permutation tests, which turn each group's right answers cyclically or flip the sign "
    "of its paired difference, with Bonferroni's correction over a model's grids and the two measures. Differences "
    "are paired by trial, with Holm's correction."
)
