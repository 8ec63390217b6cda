# The distance between two locations on a sphere.

cdef double EARTH_RADIUS = 6371.0088  # the mean, in kilometres
cdef double HAVERSINE_PASSES = 15


cdef class Haversine(Metric):
    """The angle between two (latitude, longitude) pairs. They embed on the unit sphere."""
    cdef int latitude, longitude  # their columns
    cdef double unit  # of a coordinate, in radians
    cdef double diameter
    cdef double largest_latitude
    cdef double half_turn  # if that is an exact number; otherwise infinity

    def __init__(self, n_columns, latitude):
        Metric.__init__(self, n_columns, L2, HAVERSINE_PASSES)
        self.n_axes, self.latitude, self.longitude = 3, latitude, 1 - latitude
        self.unit, self.diameter, self.half_turn = 1, 2, INFINITY
        self.largest_latitude = <float> (M_PI / 2)  # rounded up, so that a float32 pole is valid
        self.domain = (
            "haversine takes a latitude within pi/2 and a longitude within 2 pi, in radians; "
            "for degrees and kilometres, use metric 'geo'"
        )

    cdef Py_ssize_t find_invalid(
        self, Matrix rows, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef Py_ssize_t index
        cdef double largest
        for index in range(2 * start, 2 * stop):
            largest = self.largest_latitude * (1 if index % 2 == self.latitude else 4)
            if not fabs(rows.cell(index)) <= largest:
                return index
        return -1

    cdef int load_query(self, MetricState state, Matrix queries, Py_ssize_t row_id) except -1 nogil:
        queries.widen(row_id, state.query)
        state.query[2] = cos(self.unit * state.query[self.latitude])
        return 0

    cdef double distance(self, MetricState state, Matrix data, Py_ssize_t row_id) noexcept nogil:
        data.widen(row_id, state.spare)
        cdef double north = state.spare[self.latitude] - state.query[self.latitude]
        cdef double east = fabs(state.spare[self.longitude] - state.query[self.longitude])
        while east > self.half_turn:  # This is exact, and puts 180 at 0 from -180.
            east -= 2 * self.half_turn
        north, east = sin(self.unit * north / 2), sin(self.unit * east / 2)
        cdef double narrowing = state.query[2] * cos(self.unit * state.spare[self.latitude])
        cdef double gain = 1
        if fabs(north) + fabs(east) < 1e-100:  # Their squares could underflow.
            gain = 2.0**600
            north *= gain
            east *= gain
        cdef double sine = sqrt(max(north * north + narrowing * (east * east), 0)) / gain
        return self.diameter * asin(min(sine, 1))

    cdef double embed(
        self, MetricState state, Matrix rows, Py_ssize_t row_id, double* out
    ) noexcept nogil:
        rows.widen(row_id, out)
        cdef double latitude = self.unit * out[self.latitude]
        cdef double longitude = self.unit * out[self.longitude]
        out[0] = cos(latitude) * cos(longitude)
        out[1] = cos(latitude) * sin(longitude)
        out[2] = sin(latitude)
        return SPHERE_ERROR * (1 + fabs(longitude))

    cdef double reach(self, double key) noexcept nogil:
        return 2 * sin(min(key / self.diameter, M_PI / 2)) if key < INFINITY else key


cdef class Geo(Haversine):
    """The same on the Earth: degrees in, and kilometres out."""

    def __init__(self, n_columns, latitude):
        Haversine.__init__(self, n_columns, latitude)
        self.unit, self.diameter = M_PI / 180, 2 * EARTH_RADIUS
        self.largest_latitude, self.half_turn = 90, 180
        self.domain = (
            "geo takes a latitude within 90 and a longitude within 360, in degrees. "
            "Are the two columns swapped? The latitude comes first, unless they are named"
        )
