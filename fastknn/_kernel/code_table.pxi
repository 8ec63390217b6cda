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


def screen_costs(str name, Metric metric, Rows data):
    """Rough nanoseconds to fit a code, to encode a row, and to sweep a row for one query."""
    cdef double fitting = 20 * metric.n_axes, encoding = encoding_cost(metric, data), sweeping
    if name == "bits":
        fitting, sweeping = 0, tile_cost(BIT_DIFFERENCE, bit_words(metric))
    elif name == "bytes":
        fitting, sweeping = 2e4 + 500 * metric.n_axes, tile_cost(SUM_OF_LARGER_BYTES, parts_of(metric.n_axes, 4))
    elif name == "projection":
        encoding += product_cost(metric.n_axes, projected_axes(metric))
        fitting = 10 * AXES_SAMPLE * encoding
        sweeping = tile_cost(DOT8, dot_words(projected_axes(metric), 8))
    else:
        sweeping = tile_cost(DOT8, dot_words(metric.n_axes, 8 if name == "screen8" else 16))
    return fitting, encoding, sweeping


cdef inline double encoding_cost(Metric metric, Rows data) noexcept:
    if metric.geometry in (DIFFERING_BITS, DIFFERING_SHARE):
        return 10 + 0.25 * metric.n_axes + 2 * metric.cost
    return 5 + placing_cost(metric, data) + 1.5 * metric.n_axes / LANES
