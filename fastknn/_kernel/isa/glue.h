/* Has the code that talks to Python call functions where it would inline them. That takes a third off
 * the time to compile a level, and adds 0.1 microseconds to a query. It goes before Cython's C. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#undef Py_DECREF
#undef Py_XDECREF
#define Py_DECREF(object) Py_DecRef((PyObject *)(object))
#define Py_XDECREF Py_DECREF

#define CYTHON_INLINE __attribute__((unused, noinline))
#define CYTHON_UNPACK_METHODS 0
#define CYTHON_USE_DICT_VERSIONS 0
#define CYTHON_USE_PYLONG_INTERNALS 0
#define CYTHON_VECTORCALL_TPNEW 0
