"""The `kernel` decorator, which compiles loops over NumPy arrays with Numba.

Conventions in kernels:

- Large outputs are allocated by NumPy and passed in as `OutputArray`. NumPy requests huge pages; with Numba's
  allocator, the page faults take longer than filling the array.
- Numba checks each signed index for a negative value, which can triple the time of a tight loop. The check is
  eliminated if the index is cast to an unsigned type, or if the loop runs over a slice from 0.
- Integer arithmetic wraps around, in interpreted mode too.
"""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, wraps
from importlib import import_module
from typing import Annotated, Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

Int64Array = NDArray[np.int64]
Int32Array = NDArray[np.int32]
FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]
# An argument that a kernel writes to. All other arrays are passed as read-only and contiguous, because Numba would
# compile a separate version for each combination of flags.
OutputArray = Annotated[NDArray[Any], "output"]

# How many iterations ahead of its use an element is prefetched.
PREFETCH_DISTANCE = 24
# The same for a loop in which each iteration processes an entire list.
LIST_PREFETCH_DISTANCE = 8
_CACHE_LINE_BYTES = 64

type KernelMode = Literal["auto", "interpreted", "compiled"]

# Python interprets loops over this many array elements in less time than Numba takes to load.
_MAX_INTERPRETED_ELEMENTS = 30_000
_KERNEL_OPTIONS = {"nogil": True}
# Without Numba's runtime a helper cannot allocate, but its array arguments need no reference counting, which is slow.
_HELPER_OPTIONS = {"_nrt": False}

_logger = logging.getLogger(__name__)
_helpers: list[Callable[..., Any]] = []
_dispatcher_lock = threading.Lock()


@dataclass
class _ModeSelector:
    """Decides whether a kernel call is compiled or interpreted."""

    mode: KernelMode
    element_count: int = 0

    def select_mode(self, arguments: tuple[Any, ...]) -> KernelMode:
        """Return the mode for a call. "auto" becomes "compiled" once enough array elements have been passed."""
        if self.mode == "auto":
            self.element_count += sum(argument.size for argument in arguments if isinstance(argument, np.ndarray))
            if self.element_count <= _MAX_INTERPRETED_ELEMENTS:
                return "interpreted"
            self.mode = "compiled"
        return self.mode


_mode_selector = _ModeSelector("auto")


@contextmanager
def use_kernel_mode(mode: KernelMode) -> Iterator[None]:
    """Run the kernels of all threads in `mode` inside the block. "auto" starts as in a new process."""
    global _mode_selector
    previous_selector = _mode_selector
    _mode_selector = _ModeSelector(mode)
    try:
        yield
    finally:
        _mode_selector = previous_selector


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` run compiled and without the GIL, except in a process that has seen very little data.

    Every parameter must be annotated, and is passed by position.
    """
    output_flags = [hint is OutputArray for name, hint in function.__annotations__.items() if name != "return"]

    @wraps(function)
    def call_kernel(*arguments: Any) -> Any:
        if _mode_selector.select_mode(arguments) == "interpreted":
            with np.errstate(over="ignore"):
                return function(*arguments)
        normalized_arguments = [
            argument if is_output else _make_read_only(argument)
            for argument, is_output in zip(arguments, output_flags, strict=True)
        ]
        return _build_dispatcher(function)(*normalized_arguments)

    return cast(Function, call_kernel)


def kernel_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` callable from kernels. It must not allocate arrays."""
    _helpers.append(function)
    return function


def prefetch_element(values: NDArray[Any], index: int | np.integer) -> None:
    """In a compiled kernel, start loading `values[index]` into the CPU cache. An index out of bounds is harmless.

    A loop over random indices of a large array calls this some iterations ahead, so that its cache misses overlap.
    """


@kernel_helper
def prefetch_range(values: NDArray[Any], start: int, length: int) -> None:
    """Apply `prefetch_element` to each cache line of `values[start : start + length]`."""
    step = _CACHE_LINE_BYTES // values.itemsize
    for index in range(start, start + length + step - 1, step):
        prefetch_element(values, index)


def _make_read_only(value: Any) -> Any:
    # A named tuple may hold outputs, and is passed as it is.
    if type(value) is tuple:
        return tuple(map(_make_read_only, value))
    if isinstance(value, np.ndarray):
        value = np.ascontiguousarray(value).view()
        value.flags.writeable = False
    return value


@cache
def _build_dispatcher(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the Numba dispatcher of `function`, which loads or compiles machine code for each new signature."""
    import numba

    from recoeval.kernel_cache import KernelCache

    with _dispatcher_lock:
        _register_compilation_listener()
        _register_prefetch()
        for helper in _helpers:
            _register_helper(helper)
        dispatcher = numba.njit(function, **_KERNEL_OPTIONS)
        try:
            dispatcher._cache = KernelCache(function, _helpers, (_KERNEL_OPTIONS, _HELPER_OPTIONS))
        except Exception as error:
            # For example, neither the installation nor the user's cache directory is writable.
            _logger.debug("Kernel %s has no cache: %s", function.__name__, error)
    return cast(Callable[..., Any], dispatcher)


@cache
def _register_helper(helper: Callable[..., Any]) -> None:
    from numba.extending import register_jitable

    register_jitable(**_HELPER_OPTIONS)(helper)


@cache
def _register_prefetch() -> None:
    """Compile `prefetch_element` to LLVM's intrinsic, for which Numba has no function."""
    from llvmlite import ir
    from numba import types
    from numba.extending import lower_builtin, type_callable

    type_callable(prefetch_element)(lambda context: lambda values, index: types.none)

    @lower_builtin(prefetch_element, types.Array, types.Integer)  # type: ignore[untyped-decorator]
    def build_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = context.make_array(signature.args[0])(context, builder, arguments[0])
        address = builder.bitcast(builder.gep(values.data, [arguments[1]]), ir.IntType(8).as_pointer())
        # For reading, into every level of the data cache.
        operands = [address, *(ir.IntType(32)(flag) for flag in (0, 3, 1))]
        function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type), operands)
        return context.get_dummy_value()


@cache
def _register_compilation_listener() -> None:
    """Before each compilation, finish loading SciPy. On a terminal, explain the delay of the first one."""
    from numba.core import event

    class CompilationListener(event.Listener):  # type: ignore[misc]
        has_printed = False

        def on_start(self, compile_event: Any) -> None:
            # Numba's compiler imports scipy.linalg.cython_blas, which deadlocks with another thread's import of
            # scipy.special. Importing that module here waits for the other thread instead.
            import_module("scipy.special")
            is_recoeval_kernel = compile_event.data["dispatcher"].__module__.startswith("recoeval")
            if is_recoeval_kernel and not self.has_printed and sys.stderr.isatty():
                self.has_printed = True
                print("recoeval: compiling kernels for this machine, which happens once.", file=sys.stderr)

        def on_end(self, compile_event: Any) -> None:
            pass

    event.register("numba:compile", CompilationListener())


@kernel
def _get_length(values: Int64Array) -> int:
    """Return `len(values)`. Calling this kernel initializes Numba's runtime."""
    return len(values)


def preload_libraries() -> None:
    """Load Numba and SciPy in a background thread while Polars reads. Call this for a job that will need both."""

    def load_libraries() -> None:
        # Freeing a block of this size raises glibc's mmap threshold, so that batches reuse memory without page faults.
        np.empty(30 * 2**20, np.uint8)
        _get_length(np.zeros(1, np.int64))
        import_module("scipy.special")

    if _mode_selector.mode == "auto":
        _mode_selector.mode = "compiled"
        threading.Thread(target=load_libraries).start()
