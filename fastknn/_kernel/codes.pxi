# How the screen turns rows into words for the tile, and the tile's totals into lower bounds.

# A share by which every term of the tile's test is loosened. It covers the float32 roundings,
# which come to less than ten times 2**-24.
cdef double TILE_SLACK = 2.0**-20
cdef double ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, held in the lowest bits


cdef class Code:
    """The defaults suit a bound that is the tile's score negated, less the probe's offset."""
    cdef readonly str name
    cdef Metric metric
    cdef Step step
    cdef Py_ssize_t n_words
    cdef Py_ssize_t padded  # doubles in a point
    cdef Py_ssize_t n_spare  # doubles that `locate` may use past TILE_QUERIES points
    cdef double locate_cost  # beyond embedding, in rough nanoseconds

    cdef void locate(
        self, Workspace work, Rows table, const int32_t* rows, Py_ssize_t count, bint are_queries,
        double* points, double* errors,
    ) noexcept nogil:
        """Place up to TILE_QUERIES rows in the code's space, each with a bound on its error."""
        cdef Py_ssize_t i
        for i in range(count):
            errors[i] = self.metric.embed(work, table, rows[i], points + i * self.padded)

    cdef void encode_row(
        self, double* point, double error, uint32_t* words, Terms* terms
    ) noexcept nogil:
        pass

    cdef void encode_query(self, double* point, double error, Probe* probe) noexcept nogil:
        """Set the probe's words, and what its shortlist needs to turn a reach into a cutoff."""
        pass

    cdef void aim(self, Probe* probe, double cutoff) noexcept nogil:
        """Set the weights so that every row with a bound up to `cutoff` survives."""
        probe.weight = 1
        probe.least = -(cutoff + probe.offset)

    cdef vfloat bounds(self, const Probe* probe, vfloat totals, const vfloat* terms) noexcept nogil:
        """Lower bounds for one vector of a panel's rows."""
        return -madd_float(terms[SCALE], totals, terms[FIRST_TERM]) - splat_float(probe.offset)


cdef inline vdouble clamp(vdouble values, double low, double high) noexcept nogil:
    """Clamping brings no two points further apart, so it keeps a lower bound valid."""
    return min_double(max_double(values, splat_double(low)), splat_double(high))


cdef cnp.ndarray sample_points(Metric metric, Rows data, rows, Py_ssize_t most):
    """The padded embeddings of some evenly spaced rows."""
    cdef Workspace work = Workspace(metric)
    cdef Py_ssize_t padded = round_up(metric.n_axes, PADDING), i
    cdef Py_ssize_t count = min(len(rows), most, max(3, (1 << 21) // padded))
    cdef cnp.ndarray points = np.empty((count, padded))
    cdef const int32_t* numbers = <const int32_t*> address(rows)
    cdef Py_ssize_t n_rows = len(rows)
    for i in range(count):
        metric.embed(
            work, data, numbers[(2 * i + 1) * n_rows // (2 * count)],
            <double*> address(points) + i * padded,
        )
    return points


@cython.final
cdef class ByteCode(Code):
    """For L1 and L-infinity: a byte for each axis, on one scale, with outliers clamped."""
    cdef object centre
    cdef const double* centre_cells
    cdef double gain

    def __init__(self, Metric metric, Rows data, rows):
        self.name, self.metric = "bytes", metric
        self.step = SUM_OF_LARGER_BYTES if metric.geometry == L1 else WIDEST_BYTE_GAP
        self.n_words, self.padded = parts_of(metric.n_axes, 4), round_up(metric.n_axes, PADDING)
        points = np.sort(sample_points(metric, data, rows, min(40 + len(rows) // 64, 256)), axis=0)
        trim = len(points) // 40
        low, high = points[trim], points[len(points) - 1 - trim]
        width = (high - low).max() or (points[len(points) - 1] - points[0]).max() or 1
        self.centre = low / 2 + high / 2
        self.centre_cells = <const double*> address(self.centre)
        self.gain = 170 / max(width, UNDERFLOW_ERROR)

    cdef double round_point(
        self, double* point, double error, uint32_t* words, double* total
    ) noexcept nogil:
        """Write the bytes and their total, and return the error in the code's units."""
        cdef vdouble sums = splat_double(0), errors = sums, widest = sums, place, code
        cdef Py_ssize_t j
        for j from 0 <= j < self.padded by WIDE_LANES:
            place = (load(point + j) - load(self.centre_cells + j)) * splat_double(self.gain)
            place = clamp(place + splat_double(128), 0, 255)
            store_low_bytes(<int8_t*> words + j, place + splat_double(ROUNDER))
            code = (place + splat_double(ROUNDER)) - splat_double(ROUNDER)
            errors += abs_double(place - code)
            widest = max_double(widest, abs_double(place - code))
            sums += code
        total[0] = sum_lanes(sums) - 128 * (self.padded - 4 * self.n_words)
        error = min(self.gain * error, 256.0 * self.padded) + 2.0**-40 * self.padded
        if self.step == WIDEST_BYTE_GAP:
            total[0] = 0
            return (1 + TILE_SLACK) * (error + max_lane(widest)) + 256 * TILE_SLACK
        return (1 + TILE_SLACK) * (error + sum_lanes(errors)) + total[0] * TILE_SLACK

    cdef void encode_row(
        self, double* point, double error, uint32_t* words, Terms* terms
    ) noexcept nogil:
        # The sum of |a - b| is twice the sum of max(a, b), less the sums of a and of b.
        cdef double total
        error = self.round_point(point, error, words, &total)
        terms.scale = -1 if self.step == WIDEST_BYTE_GAP else -2
        terms.first = total + error

    cdef void encode_query(self, double* point, double error, Probe* probe) noexcept nogil:
        probe.shortlist.gain = self.gain
        probe.shortlist.slack = self.round_point(point, error, probe.words, &probe.offset)


cdef Py_ssize_t bit_words(Metric metric) noexcept:
    cdef Py_ssize_t n_words = parts_of(metric.n_bits(), 32)
    return round_up(2 * n_words, NIBBLE_WORDS) if COUNTS_NIBBLES else n_words


cdef class BitCode(Code):
    """The metric's own bits, for which the tile's count is exact."""

    def __init__(self, Metric metric):
        self.name, self.metric, self.step = "bits", metric, BIT_DIFFERENCE
        self.n_words = bit_words(metric)
        self.padded = round_up(self.n_words, PADDING)

    cdef void locate(
        self, Workspace work, Rows table, const int32_t* rows, Py_ssize_t count, bint are_queries,
        double* points, double* errors,
    ) noexcept nogil:
        cdef Py_ssize_t i
        memset(points, 0, count * self.padded * sizeof(double))
        for i in range(count):
            self.metric.embed_bits(work, table, rows[i], <uint32_t*> (points + i * self.padded))
            errors[i] = 0

    cdef void copy_bits(self, const double* point, uint32_t* words) noexcept nogil:
        cdef const uint32_t* packed = <const uint32_t*> point
        cdef Py_ssize_t j
        for j in range(self.n_words):
            words[j] = packed[j // 2] >> j % 2 * 4 & 0x0f0f0f0f if COUNTS_NIBBLES else packed[j]

    cdef void encode_row(
        self, double* point, double error, uint32_t* words, Terms* terms
    ) noexcept nogil:
        self.copy_bits(point, words)
        terms.scale = -1

    cdef void encode_query(self, double* point, double error, Probe* probe) noexcept nogil:
        self.copy_bits(point, probe.words)
        probe.shortlist.gain = 1


@cython.final
cdef class BitShareCode(BitCode):
    """With a and b bits set and x differing, the share is 2x / (a + b + x)."""

    cdef Py_ssize_t count_set(self, const uint32_t* words) noexcept nogil:
        cdef Py_ssize_t count = 0, j
        for j in range(self.n_words):
            count += count_bits(words[j])
        return count

    cdef void encode_row(
        self, double* point, double error, uint32_t* words, Terms* terms
    ) noexcept nogil:
        BitCode.encode_row(self, point, error, words, terms)
        terms.first = self.count_set(words)

    cdef void encode_query(self, double* point, double error, Probe* probe) noexcept nogil:
        BitCode.encode_query(self, point, error, probe)
        probe.offset = self.count_set(probe.words)

    cdef void aim(self, Probe* probe, double cutoff) noexcept nogil:
        cutoff = min(cutoff, 1)
        probe.weight = (1 + TILE_SLACK) * cutoff / (2 - cutoff)
        probe.least = -probe.offset * probe.weight

    cdef vfloat bounds(self, const Probe* probe, vfloat totals, const vfloat* terms) noexcept nogil:
        cdef vfloat twice_either = terms[FIRST_TERM] + splat_float(probe.offset) + totals
        return splat_float(2 - 2 * TILE_SLACK) * totals / max_float(twice_either, splat_float(1))
