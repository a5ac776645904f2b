"""How cdckit compiles its Numba kernels. Importing this module imports Numba, so queries avoid it."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls. Bounds checks turn damaged input into IndexError, not a crash."""
    return cast(_Function, numba.njit(nogil=True, cache=True, boundscheck=True, no_cfunc_wrapper=True)(function))


def helper(function: _Function) -> _Function:
    """Compile a function that only kernels call. It cannot allocate, which spares the reference counting."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False, "forceinline": True}
    return cast(_Function, numba.njit(boundscheck=True, **options)(function))
