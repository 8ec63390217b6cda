# The principal axes of a sample, and how many of them each level of a pruned scan should take.

cdef enum:
    ROWS_PER_SAMPLED = 16  # The axes are fitted to one row in so many,
    FEWEST_SAMPLED = 256  # within these limits.
    MOST_SAMPLED = 8192
    POWER_STEPS = 3
    DIMENSION_SAMPLE = 32  # rows to judge the effective dimensions from
    SURVEY_ROWS = 2048
    SURVEY_QUERIES = 32
    MOST_PROJECTED_LEVELS = 8  # one for each of the widths
cdef tuple LEVEL_WIDTHS = (16, 32, 48, 64, 96, 128, 192, MOST_PROJECTED_AXES)
cdef double WIDEST_LEVEL_SHARE = 0.7  # of the columns
# The rows of a panel are alike, so they pass a filter as if only this share of them were there.
cdef double INDEPENDENT_SHARE = 0.22
cdef double LATER_LEVEL_FACTOR = 1.2  # Its tiles are not full, and wait longer for memory.


cdef cnp.ndarray directions_of(cnp.ndarray rows):
    """Padded rows as unit vectors, in place, so that no outlier counts for more than another."""
    cdef Py_ssize_t padded = rows.shape[1], i
    cdef double* row
    for i in range(len(rows)):
        row = <double*> address(rows) + i * padded
        multiply(row, gain_for(largest_magnitude(row, padded)), padded)
        multiply(row, 1 / max(sqrt(dot(row, row, padded)), 1e-100), padded)
    return rows


cdef double effective_dimensions(Problem problem) except -1:
    """One over the mean squared cosine between rows: d for noise in d columns."""
    sample = sample_embeddings(problem.metric, problem.data, problem.row_ids, DIMENSION_SAMPLE)
    cdef cnp.ndarray points = directions_of(sample - (sample / len(sample)).sum(axis=0))
    cdef const double* cells = <const double*> address(points)
    cdef Py_ssize_t count = points.shape[0], padded = points.shape[1], i, j
    cdef double total = 0
    for i in range(count):
        for j in range(i):
            total += (dot(cells + i * padded, cells + j * padded, padded) + 1.0 / count) ** 2
    return count * (count - 1) / 2.0 / max(total, 1e-100)


cdef cnp.ndarray sample_points(Normalizer normalizer, Matrix data, row_ids, Py_ssize_t most):
    cdef cnp.ndarray points = sample_embeddings(normalizer.metric, data, row_ids.copy(), most)
    for i in range(len(points)):
        normalizer.normalize_in_place(<double*> address(points) + <size_t> i * normalizer.padded)
    return points


cdef cnp.ndarray principal_axes(points, Py_ssize_t count, parallel_for):
    """Orthonormal columns near the leading axes, in their order, by subspace iteration."""
    axes = points[np.arange(count) * len(points) // count].T
    factors = [points, np.ascontiguousarray(points.T)]
    by_points, by_covariance = fitting_costs(len(points), points.shape[1], count)
    if by_covariance < by_points:
        factors = [matrix_product(factors[1], points, parallel_for)]
    for _ in range(POWER_STEPS):
        for factor in factors:
            axes = matrix_product(factor, axes, parallel_for)
        axes = orthonormal(axes)
    return axes


cdef tuple fitting_costs(Py_ssize_t n_points, Py_ssize_t n_axes, Py_ssize_t count):
    """If each step multiplies by the points and their transpose, and if by their covariance."""
    cdef double steps = POWER_STEPS * product_cost(n_axes, count)
    return 2 * n_points * steps, n_points * product_cost(n_axes, n_axes) + n_axes * steps


cdef list level_widths(Metric metric):
    most = max(WIDEST_LEVEL_SHARE * metric.n_axes, LEVEL_WIDTHS[0])
    return [width for width in LEVEL_WIDTHS if width <= most]


cdef Py_ssize_t sample_size(Py_ssize_t n_rows) noexcept:
    return min(max(n_rows // ROWS_PER_SAMPLED, FEWEST_SAMPLED), MOST_SAMPLED)


@cython.final
@cython.internal
cdef class Survey:
    """What a sample says about pruning the problem's rows. It affects time, and never an answer.

    The axes are fitted to some rows. Others, which would flatter them less, are searched for a
    few of their own, to see what share of the panels would pass a level of each width.
    """
    cdef Problem problem
    cdef DotQuantizer quantizer  # of whole points
    cdef cnp.ndarray axes
    cdef dict shares, typical_leftovers  # by width
    cdef list widths, levels  # the cheapest, and their quantizers once they are needed
    cdef double pair_cost  # with them, for one row and one query

    def __init__(self, Problem problem):
        cdef Matrix data = problem.data
        row_ids, widths = problem.row_ids, level_widths(problem.metric)
        self.problem, self.quantizer = problem, dot_quantizer(problem, 8)
        normalizer = self.quantizer.normalizer
        fitted = sample_points(normalizer, data, row_ids[::2], sample_size(len(row_ids)))
        n_axes = round_up(max(widths), 32)
        self.axes = principal_axes(directions_of(fitted), n_axes, problem.parallel_for)
        others = row_ids[len(row_ids) > 1::2]
        self.try_widths(sample_points(normalizer, data, others, SURVEY_ROWS), widths)
        self.pair_cost, self.widths = self.cheapest_levels(widths, 1, 1)
        if not problem.allows_one_block:
            self.widths = sorted({min(widths), max(widths)})

    cdef try_widths(self, rows, list widths):
        cdef Normalizer normalizer = self.quantizer.normalizer
        cdef bint is_l2 = self.problem.metric.geometry == L2
        threads = self.problem.parallel_for
        chosen = np.arange(SURVEY_QUERIES) * len(rows) // SURVEY_QUERIES
        queries = rows[chosen] if is_l2 else rows[chosen] - normalizer.origin()
        # Scores are inner products, less half the row's squared norm for L2: higher is nearer.
        row_rest, query_rest = np.einsum("ij,ij->i", rows, rows), (queries * queries).sum(axis=1)
        scores = np.outer(-0.5 * is_l2 * row_rest, np.ones(SURVEY_QUERIES))
        scores[chosen, np.arange(SURVEY_QUERIES)] = -INFINITY
        rank = self.problem.k * len(rows) / <double> len(self.problem.row_ids)
        kth = max(0, len(rows) - int(ceil(rank)))
        thresholds = np.partition(scores + matrix_product(rows, queries.T, threads), kth, 0)[kth]
        # Where the sample is too small to hold a neighbour, its threshold passes too many rows.
        n_chances = INDEPENDENT_SHARE * PANEL * sqrt(min(rank, 1))
        rows = matrix_product(rows, self.axes, threads)
        queries = matrix_product(queries, self.axes, threads)
        self.shares, self.typical_leftovers, start = {}, {}, 0
        for width in widths:
            row_part, query_part = rows[:, start:width - 1], queries[:, start:width - 1]
            scores += matrix_product(row_part, query_part.T, threads)
            row_rest = np.maximum(row_rest - np.einsum("ij,ij->i", row_part, row_part), 0)
            query_rest = np.maximum(query_rest - (query_part * query_part).sum(axis=1), 0)
            passes = scores + np.outer(np.sqrt(row_rest), np.sqrt(query_rest)) >= thresholds
            self.shares[width] = 1 - np.exp(-n_chances * passes.mean(axis=0)).mean()
            self.typical_leftovers[width] = sqrt(np.median(row_rest)) if is_l2 else 0
            start = width - 1

    cdef tuple cheapest_levels(self, list widths, double share, double factor):
        """The least cost of a pair, and which `widths` give it, if `share` of the panels remain."""
        n_axes, n_rows = self.problem.metric.n_axes, len(self.problem.row_ids)
        options = [(factor * share * level_cost(n_axes), [])]
        for i, width in enumerate(widths):
            cost, rest = self.cheapest_levels(
                widths[i + 1:], self.shares[width], LATER_LEVEL_FACTOR
            )
            cost += factor * share * level_cost(width)
            cost += self.building_cost(width) / min(self.problem.n_queries, n_rows)
            options.append((cost, [width, *rest]))
        return min(options)

    cdef double building_cost(self, Py_ssize_t width) noexcept:
        """For each row, of one pass that projects it."""
        cdef Metric metric = self.problem.metric
        return encoding_cost(metric, self.problem.data) + projecting_cost(metric.n_axes, width)

    cdef Projection leading(self, Py_ssize_t width):
        depth = self.problem.metric.n_axes
        return Projection(self.axes[:, :width - 1], depth, 0, self.problem.parallel_for)

    cdef list quantizers(self):
        """One for each level, and last the one of whole points."""
        if self.levels is None:
            self.levels = [self.level(width) for width in self.widths]
        return [*self.levels, self.quantizer]

    cdef DotQuantizer level(self, Py_ssize_t width):
        # A pseudo-random rotation evens out the axes' variances, which suits rounding on one scale.
        parallel_for, count = self.problem.parallel_for, width - 1
        mixing = np.sin(np.arange(1, count * count + 1) ** 2.0).reshape(count, count)
        axes = orthonormal(matrix_product(self.axes[:, :count], mixing, parallel_for))
        cdef DotQuantizer quantizer = dot_quantizer(self.problem, 8)
        quantizer.normalizer = self.quantizer.normalizer
        quantizer.project_with(
            Projection(axes, quantizer.n_axes, self.typical_leftovers[width], parallel_for)
        )
        return quantizer


cdef inline double level_cost(Py_ssize_t width) noexcept:
    return tile_cost(DOT8, dot_words(width, 8))
