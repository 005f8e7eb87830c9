"""Calls to a user's function that survive an error in one particle, compiled and in plain Python."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from abc_envs.trial import BREAKDOWNS

NO_STEP = 0.0, 0.0, False


def attempt(function: Callable[..., Any], arguments: tuple[Any, ...], instead: Any) -> tuple[bool, Any]:
    """Whether `function(*arguments)` broke down, and its result or else `instead`."""
    try:
        return False, function(*arguments)
    except BREAKDOWNS:
        return True, instead


@intrinsic
def compiled_attempt(context: Any, function: Any, arguments: Any, instead: Any) -> Any:
    """Stands in for `attempt`. It cannot tell one exception from another, and gives zeros after any.

    Unlike `try`, this makes the error a plain flag, so a loop over particles still vectorises. As after any
    error, Numba does not free the arrays that the function held.
    """
    call = function.get_call_type(context, tuple(arguments), {})

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given, values = cgutils.unpack_tuple(builder, args[1]), []
        for at, kind in enumerate(call.args):
            if isinstance(kind, types.StarArgTuple | types.StarArgUniTuple):
                values.append(context.make_tuple(builder, kind, given[at:]))
            else:  # a default is part of its type, and needs no value
                values.append(given[at] if at < len(given) else context.get_constant_null(kind))
        callee = function.dispatcher.overloads[call.args]
        context.add_linking_libs([callee.library])
        status, result = context.call_internal_no_propagate(builder, callee.fndesc, call, values)
        return cgutils.make_anonymous_struct(builder, [status.is_error, result])

    return types.Tuple((types.boolean, call.return_type))(function, arguments, instead), build
