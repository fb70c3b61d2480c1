"""What the numbers in the kernels' arrays mean."""

# The rows that a kernel takes through all its steps at once, while they are in the nearest cache.
BLOCK = 1024

# A row's class. Only the first two reach a histogram; the last two have a weight or count of 0.
NEGATIVE, POSITIVE, UNLABELLED, DROPPED, IDLE_NEGATIVE, IDLE_POSITIVE = range(6)
N_CLASSES = 6

# A row of sums starts with the number of rows in each class, and goes on with these.
CLIPPED, SCORE_SUM, PROBABILITY_SUM, LOG_LOSS_SUM, BRIER_SUM = range(6, 11)
# Then comes a stratum for each span between thresholds: negative and positive weight, and their
# sums of squares.
STRATA = 11
STRATUM_WIDTH = 4

# A bin is a row of float64: its key (the bits of an int64), its one score or NaN if it is mixed,
# the negative and positive weight and, where rows are weighted, their sums of squares.
KEY, SCORE, MASS, SQUARES = 0, 1, 2, 4
PLAIN_WIDTH, WEIGHTED_WIDTH = 4, 6

# A query is what users call a group: rows that are ranked against each other. A row of query sums
# counts all queries, those with a positive, those with both classes, those with a positive whose
# rows differ in weight, and those that lie in several buckets.
N_QUERIES, N_RANKED, N_TWO_CLASS, N_UNEVEN, N_SPLIT = range(5)
# For each way to weigh a query's AUC: the sum of those weights, and next to it that of the AUCs.
BY_ROWS, EQUALLY, BY_POSITIVES = 5, 7, 9
# Over queries with a positive: their weight, reciprocal rank and NDCG; then NDCG at k = 1, 2, ...
RANKED_WEIGHT, RECIPROCAL_RANK, NDCG = 11, 12, 13
MAX_K = 100
QUERY_WIDTH = NDCG + 1 + MAX_K
