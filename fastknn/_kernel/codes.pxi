# How the screen turns rows into words for the tile, and the tile's totals into lower bounds.

# A share by which every term of the tile's test is loosened. It covers the float32 roundings,
# which come to less than ten times 2**-24.
cdef double TILE_SLACK = 2.0**-20
cdef float ROUNDER = 1.5 * 2.0**23  # adding it rounds to a whole number, held in the lowest bits


cdef struct Encoder:
    # One thread's memory for coding LANES rows or queries at once.
    Points points
    double* spare
    vword* words  # the result, as a panel holds it: words, and for rows then their terms


cdef class Code:
    """The defaults suit a bound that is the tile's score negated, less the probe's offset."""
    cdef readonly str name
    cdef Metric metric
    cdef Frame frame
    cdef Step step
    cdef Py_ssize_t n_words, n_axes
    cdef Py_ssize_t n_spare  # doubles that it may use
    cdef double locate_cost  # beyond embedding, in rough nanoseconds

    cdef int locate(
        self, Workspace work, Rows table, const int32_t* rows, Py_ssize_t count, bint are_queries,
        Encoder* encoder,
    ) except -1 nogil:
        """Place up to LANES rows in the code's space."""
        return self.frame.place(work, table, rows, count, &encoder.points)

    cdef void encode_rows(self, Encoder* encoder) noexcept nogil:
        """Write the words and terms of the points just located."""

    cdef void encode_queries(self, Encoder* encoder, Probe* probes) noexcept nogil:
        """Write their words, and what each shortlist needs to turn a reach into a cutoff."""

    @cython.final
    cdef inline void set_terms(
        self, Encoder* encoder, vfloat scale, vfloat first, vfloat second
    ) noexcept nogil:
        cdef vfloat* terms = <vfloat*> (encoder.words + self.n_words * TILE_VECTORS)
        terms[SCALE], terms[FIRST_TERM], terms[SECOND_TERM] = scale, first, second

    cdef void aim(self, Probe* probe, double cutoff) noexcept nogil:
        """Set the weights so that every row with a bound up to `cutoff` survives."""
        probe.weight = 1
        probe.least = -(cutoff + probe.offset)

    cdef void write_bounds(
        self, const Probe* probe, const vword* totals, const vfloat* terms, int count, vfloat* out
    ) noexcept nogil:
        """Lower bounds for some vectors of a panel's rows."""
        cdef vfloat offset = splat_float(probe.offset)
        cdef int v
        for v in range(count):
            out[v] = -madd_float(terms[SCALE + v], to_float(totals[v]), terms[FIRST_TERM + v])
            out[v] -= offset


cdef cnp.ndarray sample_points(Metric metric, Rows data, rows, Py_ssize_t most):
    """The padded embeddings of some evenly spaced rows."""
    cdef Workspace work = Workspace(metric)
    cdef Py_ssize_t padded = round_up(metric.n_axes, PADDING), i
    cdef Py_ssize_t count = min(len(rows), most, max(3, (1 << 21) // padded))
    cdef cnp.ndarray points = np.empty((count, padded))
    cdef const int32_t* numbers = <const int32_t*> address(rows)
    cdef Py_ssize_t n_rows = len(rows), row
    for i in range(count):
        row = numbers[(2 * i + 1) * n_rows // (2 * count)]
        data.check(row, 1)
        metric.embed(work, data, row, <double*> address(points) + i * padded)
    return points


@cython.final
cdef class ByteCode(Code):
    """For L1 and L-infinity: a byte for each axis, on one scale, with outliers clamped."""

    def __init__(self, Metric metric, Rows data, rows):
        self.name, self.metric, self.frame = "bytes", metric, Frame(metric, metric.n_axes)
        self.step = SUM_OF_LARGER_BYTES if metric.geometry == L1 else WIDEST_BYTE_GAP
        self.n_words, self.n_axes = parts_of(metric.n_axes, 4), metric.n_axes
        points = np.sort(sample_points(metric, data, rows, min(40 + len(rows) // 64, 256)), axis=0)
        trim = len(points) // 40
        low, high = points[trim], points[len(points) - 1 - trim]
        width = (high - low).max() or (points[len(points) - 1] - points[0]).max() or 1
        centre = low / 2 + high / 2
        memcpy(self.frame.centre, address(centre), centre.nbytes)
        self.frame.set_gain(data, 170 / max(width, UNDERFLOW_ERROR))

    cdef void round_points(self, Encoder* encoder, double* totals, double* errors) noexcept nogil:
        """Write the bytes, each point's total of them, and its error in the code's units."""
        cdef vfloat rounder = splat_float(ROUNDER + 128), residuals = splat_float(0)
        cdef vfloat place, shifted, gaps, gap
        cdef bint is_summed = self.step == SUM_OF_LARGER_BYTES
        cdef Py_ssize_t n_summed = self.n_axes if is_summed else 1, word, i
        cdef vword sums = splat_word(0), packed
        for word in range(self.n_words):
            packed, gaps = splat_word(0), splat_float(0)
            for i in range(4):
                place = column(encoder.points.columns, 4 * word + i)[0]
                place = min_float(max_float(place, splat_float(-128)), splat_float(127))
                shifted = place + rounder
                packed |= (bits_of(shifted) & splat_word(0xff)) << 8 * <int> i
                gap = abs_float(place - (shifted - rounder))
                gaps = gaps + gap if is_summed else max_float(gaps, gap)
            encoder.words[word * TILE_VECTORS], sums = packed, add_bytes(sums, packed)
            residuals = residuals + gaps if is_summed else max_float(residuals, gaps)
        for i in range(LANES):
            totals[i] = is_summed * (<uint32_t*> &sums)[i]
            errors[i] = min(lane_of(&encoder.points.errors, i), 256.0 * n_summed)
            errors[i] += (1 + summing_error(n_summed)) * lane_of(&residuals, i)
            errors[i] += 129 * POINT_ERROR * n_summed
            errors[i] = (1 + TILE_SLACK) * errors[i] + max(totals[i], 256) * TILE_SLACK

    cdef void encode_rows(self, Encoder* encoder) noexcept nogil:
        # The sum of |a - b| is twice the sum of max(a, b), less the sums of a and of b.
        cdef double[LANES] totals, errors
        self.round_points(encoder, totals, errors)
        self.set_terms(
            encoder, splat_float(-1 if self.step == WIDEST_BYTE_GAP else -2),
            join_as_floats(
                load_f64(totals) + load_f64(errors),
                load_f64(totals + WIDE_LANES) + load_f64(errors + WIDE_LANES),
            ),
            splat_float(0),
        )

    cdef void encode_queries(self, Encoder* encoder, Probe* probes) noexcept nogil:
        cdef double[LANES] totals, errors
        cdef Py_ssize_t i
        self.round_points(encoder, totals, errors)
        for i in range(encoder.points.count):
            probes[i].offset, probes[i].margin = totals[i], 2 * errors[i]
            probes[i].shortlist.gain, probes[i].shortlist.slack = self.frame.gain, errors[i]


cdef Py_ssize_t bit_words(Metric metric) noexcept:
    return parts_of(metric.n_bits(), 32) * (2 if COUNTS_NIBBLES else 1)


cdef class BitCode(Code):
    """The metric's own bits, for which the tile's count is exact."""

    def __init__(self, Metric metric):
        self.name, self.metric, self.step = "bits", metric, BIT_DIFFERENCE
        self.n_words = self.n_spare = bit_words(metric)

    cdef int locate(
        self, Workspace work, Rows table, const int32_t* rows, Py_ssize_t count, bint are_queries,
        Encoder* encoder,
    ) except -1 nogil:
        """Goes straight to the words."""
        cdef uint32_t* bits = <uint32_t*> encoder.spare
        cdef uint32_t* lanes = <uint32_t*> encoder.words
        cdef Py_ssize_t n_words = self.n_words, i, j
        encoder.points.count = count
        for i in range(count if table.cell_type == OBJECT else 0):
            prefetch_span((<PyObject**> table.cells)[rows[i]], CACHE_LINE)
        for i in range(count):
            if encoder.points.ahead:
                table.fetch(rows[i] + encoder.points.ahead)
            table.check(rows[i], 1)
            memset(bits, 0, 4 * n_words)
            self.metric.embed_bits(work, table, rows[i], bits)
            for j in range(n_words):
                lanes[j * PANEL + i] = (
                    bits[j // 2] >> j % 2 * 4 & 0x0f0f0f0f if COUNTS_NIBBLES else bits[j]
                )
        return 0

    cdef void encode_rows(self, Encoder* encoder) noexcept nogil:
        self.set_terms(encoder, splat_float(-1), splat_float(0), splat_float(0))

    cdef void encode_queries(self, Encoder* encoder, Probe* probes) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(encoder.points.count):
            probes[i].shortlist.gain = 1


@cython.final
cdef class BitShareCode(BitCode):
    """With a and b bits set and x differing, the share is 2x / (a + b + x)."""

    def __init__(self, Metric metric):
        BitCode.__init__(self, metric)
        self.step = WEIGHED_BIT_DIFFERENCE

    cdef inline vfloat count_set(self, const Encoder* encoder) noexcept nogil:
        cdef vword counts = splat_word(0)
        cdef Py_ssize_t j
        for j in range(self.n_words):
            counts = add_bits(counts, encoder.words[j * TILE_VECTORS])
        return to_float(counts)

    cdef void encode_rows(self, Encoder* encoder) noexcept nogil:
        self.set_terms(encoder, splat_float(-1), self.count_set(encoder), splat_float(0))

    cdef void encode_queries(self, Encoder* encoder, Probe* probes) noexcept nogil:
        cdef vfloat counts = self.count_set(encoder)
        cdef Py_ssize_t i
        for i in range(encoder.points.count):
            probes[i].shortlist.gain, probes[i].offset = 1, lane_of(&counts, i)

    cdef void aim(self, Probe* probe, double cutoff) noexcept nogil:
        cutoff = min(cutoff, 1)
        probe.weight = (1 + TILE_SLACK) * cutoff / (2 - cutoff)
        probe.least = -probe.offset * probe.weight

    cdef void write_bounds(
        self, const Probe* probe, const vword* totals, const vfloat* terms, int count, vfloat* out
    ) noexcept nogil:
        cdef vfloat twice_either
        cdef int v
        for v in range(count):
            twice_either = terms[FIRST_TERM + v] + splat_float(probe.offset) + to_float(totals[v])
            out[v] = splat_float(2 - 2 * TILE_SLACK) * to_float(totals[v])
            out[v] /= max_float(twice_either, splat_float(1))
