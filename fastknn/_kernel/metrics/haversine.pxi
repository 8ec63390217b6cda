# The angle between two locations on a sphere.

# Both are rounded up to float32, so that the poles and the full circle are valid in that dtype.
cdef double LARGEST_LATITUDE = <float> (M_PI / 2)
cdef double LARGEST_LONGITUDE = <float> (2 * M_PI)
cdef double HAVERSINE_PASSES = 15


cdef class Haversine(Metric):
    """The angle between two (latitude, longitude) pairs. They embed on the unit sphere."""
    cdef int latitude, longitude  # their columns

    def __init__(self, n_columns, latitude):
        Metric.__init__(self, n_columns, L2, HAVERSINE_PASSES)
        if n_columns != 2:
            raise ValueError(f"haversine needs latitude and longitude, not {n_columns} columns")
        self.n_axes, self.latitude, self.longitude = 3, latitude, 1 - latitude
        self.domain = (
            "haversine takes a latitude within pi/2 and a longitude within 2 pi, in radians; "
            "convert degrees with numpy.radians"
        )

    cdef Py_ssize_t find_invalid(
        self, Matrix rows, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef Py_ssize_t index
        cdef double largest
        for index in range(2 * start, 2 * stop):
            largest = LARGEST_LATITUDE if index % 2 == self.latitude else LARGEST_LONGITUDE
            if not fabs(rows.cell(index)) <= largest:
                return index
        return -1

    cdef int load_query(self, MetricState state, Matrix queries, Py_ssize_t row_id) except -1 nogil:
        queries.widen(row_id, state.query)
        state.query[2] = cos(state.query[self.latitude])
        return 0

    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        data.widen(row_id, state.spare)
        cdef double north = sin((state.spare[self.latitude] - state.query[self.latitude]) / 2)
        cdef double east = sin((state.spare[self.longitude] - state.query[self.longitude]) / 2)
        cdef double narrowing = state.query[2] * cos(state.spare[self.latitude]), gain = 1
        if fabs(north) + fabs(east) < 1e-100:  # Their squares could underflow.
            gain = 2.0**600
            north *= gain
            east *= gain
        return 2 * asin(min(sqrt(max(north * north + narrowing * (east * east), 0)) / gain, 1))

    cdef double embed(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, double* out
    ) noexcept nogil:
        rows.widen(row_id, out)
        cdef double latitude = out[self.latitude], longitude = out[self.longitude]
        out[0] = cos(latitude) * cos(longitude)
        out[1] = cos(latitude) * sin(longitude)
        out[2] = sin(latitude)
        return SPHERE_ERROR * (1 + fabs(longitude))

    cdef double reach(self, double key) noexcept nogil:
        return 2 * sin(min(key, M_PI) / 2) if key < INFINITY else key
