# The codes by name, and what they cost.

def fit_code(str name, Metric metric, Rows data, rows, spread):
    if name == "bits":
        return (BitCode if metric.geometry == DIFFERING_BITS else BitShareCode)(metric)
    if name == "bytes":
        return ByteCode(metric, data, rows)
    if name == "projection":
        return ProjectionCode(metric, data, rows, spread)
    code_class = DistanceCode if metric.geometry == L2 else ProductCode
    return code_class(metric, data, rows, 8 if name == "screen8" else 16)


def screen_costs(str name, Metric metric, Rows data, Py_ssize_t n_rows, double k):
    """Rough nanoseconds to build and to sweep for a query, and how many rows that leaves if the
    data suits the code and fills all its dimensions.
    """
    cdef double fitting = 0, encoding = encoding_cost(metric, data), row_cost, excess = 0
    cdef double n_doublings = 0 if n_rows <= LONGEST_BLOCK else log(n_rows / 64.0) / log(2)
    if name == "bits":
        row_cost = tile_cost(BIT_DIFFERENCE, bit_words(metric))
    elif name == "bytes":
        fitting = 2e4 + 500 * metric.n_axes
        row_cost = tile_cost(SUM_OF_LARGER_BYTES, parts_of(metric.n_axes, 4))
    elif name == "projection":
        encoding += product_cost(metric.n_axes, projected_axes(metric))
        fitting = 10 * AXES_SAMPLE * encoding
        row_cost = tile_cost(DOT8, dot_words(projected_axes(metric), 8))
    else:
        row_cost = tile_cost(DOT8, dot_words(metric.n_axes, 8 if name == "screen8" else 16))
    if name == "screen16":
        encoding += metric.n_axes / <double> LANES
    elif name != "bits":
        excess = 7 * sqrt(metric.n_axes) / DOT8_LARGEST
    if not n_doublings:
        row_cost += 2.8 / LANES
    if isinstance(metric, Levenshtein):
        excess = (<Levenshtein> metric).rows_left(n_rows, k) / k
    return (
        fitting + n_rows * encoding,
        75 + encoding + n_doublings * (100 + 2 * k) + round_up(n_rows, PANEL) * row_cost,
        min(n_rows, k * (max(1.05, 0.7 + 0.1 * n_doublings) + excess) + 0.3 * n_doublings),
    )


cdef inline double encoding_cost(Metric metric, Rows data) noexcept:
    if metric.geometry in (DIFFERING_BITS, DIFFERING_SHARE):
        return 10 + 0.25 * metric.n_axes + 2 * metric.cost
    return 2.5 + placing_cost(metric, data) + 1.5 * metric.n_axes / LANES
