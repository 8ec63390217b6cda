# What each method typically costs: on data that suits a screen, and fills all its dimensions.
#
# Costs are rough nanoseconds, fitted to timings over shapes from 100 x 2 to 500,000 x 1,024.

cdef struct Costs:
    double build
    double sure  # of a query, whatever the data
    double varying  # of a query, in walking a tree or verifying a filter's survivors


cpdef Costs typical_costs(
    str name, Metric metric, Rows data, Py_ssize_t n_rows, double k, double n_queries
) noexcept:
    k = min(k, n_rows)
    if name == "scan":
        return Costs(
            n_rows * data.stream_cost,
            n_rows * scanning_cost(metric, n_queries) + 50 + 15 * k * log(2 * n_rows / k), 0,
        )
    if name == "sieve":
        return sieve_costs(metric, data, n_rows, k, n_queries)
    if name == "kd_tree" or name == "ball_tree":
        return tree_costs(metric, data, n_rows, k)
    return screen_costs(name, metric, data, n_rows, k)


cpdef double verifying_cost(Metric metric, Rows data) noexcept:
    """Of fetching, measuring and collecting one row that a filter let through."""
    return metric.cost + 9 + data.fetch_cost


cdef double scanning_cost(Metric metric, double n_queries) noexcept:
    cdef double length
    if type(metric) is Levenshtein and n_queries > 2:
        length = (<Levenshtein> metric).typical_length
        return lane_cost(length, length) + metric.cost / 3 / n_queries
    return metric.cost + 0.5


cdef Costs sieve_costs(
    Metric metric, Rows data, Py_ssize_t n_rows, double k, double n_queries
) noexcept:
    cdef double n_vectors = <double> metric.n_axes / LANES
    cdef double block = max(PANEL, min(LONGEST_BLOCK, BLOCK_BYTES / 4.0 / metric.n_axes))
    cdef double packing = n_rows * placing_cost(metric, data), n_left
    if n_rows > block:
        block = min(block, enough_rows(k))
    n_left = 1.2 * k * (1 + log(max(1, n_rows / block))) + metric.rows_left(n_rows, k)
    n_left = min(n_left, n_rows)
    cdef Costs costs = Costs(1000, 85 + 0.3 * metric.n_axes, n_left * (metric.cost + 10))
    if n_queries <= most_direct(metric, data):
        costs.sure += n_rows * (8.0 / LANES + max(0.7 * n_vectors, data.stream_cost))
    else:
        costs.build += packing
        costs.sure += round_up(n_rows, PANEL) * sifting_cost(metric)
        if n_rows > block:  # thousands of queries, as for an Index, may come a few at a time
            costs.sure += packing / (SIEVE_BATCH if n_queries < 4096 else 4)
    return costs


cdef Costs screen_costs(str name, Metric metric, Rows data, Py_ssize_t n_rows, double k) noexcept:
    cdef double fitting = 5000, encoding = encoding_cost(metric, data), row_cost, n_left
    cdef double n_doublings = 0 if n_rows <= LONGEST_BLOCK else log(n_rows / 64.0) / log(2)
    cdef double blur = 7 * sqrt(metric.n_axes) / DOT8_LARGEST  # rows, for each of the nearest
    if name == "bits":
        row_cost, blur = tile_cost(BIT_DIFFERENCE, bit_words(metric)), 0
    elif name == "bytes":
        fitting = 3e4 + 500 * metric.n_axes
        row_cost = tile_cost(SUM_OF_LARGER_BYTES, parts_of(metric.n_axes, 4))
    elif name == "projection":
        encoding += product_cost(metric.n_axes, projected_axes(metric))
        fitting = 10 * AXES_SAMPLE * encoding
        row_cost = tile_cost(DOT8, dot_words(projected_axes(metric), 8))
    elif name == "screen8":
        row_cost = tile_cost(DOT8, dot_words(metric.n_axes, 8))
    else:
        encoding += <double> metric.n_axes / LANES
        row_cost, blur = tile_cost(DOT16, dot_words(metric.n_axes, 16)), 0
    if not n_doublings:  # every row gets a bound
        row_cost += 2.8 / LANES
    n_left = k * (max(1.05, 0.7 + 0.1 * n_doublings) + blur) + 0.3 * n_doublings
    return Costs(
        fitting + n_rows * encoding,
        85 + encoding + n_doublings * (60 + 2 * k) + round_up(n_rows, PANEL) * row_cost,
        min(n_rows, n_left + metric.rows_left(n_rows, k)) * verifying_cost(metric, data)
        + 2 * HIT_COST * n_doublings,
    )


cdef Costs tree_costs(Metric metric, Rows data, Py_ssize_t n_rows, double k) noexcept:
    cdef double embedding = 0 if metric.embeds_as_is else 10 + 3 * metric.cost
    cdef double n_visited = min(n_rows, (60 + 5 * k) * pow(1.65, min(metric.n_axes, 60)))
    return Costs(
        3e4 + n_rows * (2 + 0.9 * metric.n_axes + 3 * log(1 + n_rows / 64.0) + embedding),
        100 + min(n_rows, 1.2 * k + 1) * (verifying_cost(metric, data) - 4 + 0.8 * log(k)),
        n_visited * (0.3 + 0.04 * metric.n_axes),
    )
