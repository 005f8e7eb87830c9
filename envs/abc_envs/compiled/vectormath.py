"""Elementary functions as inlined polynomials, because a call to libm stops a loop from vectorising.

They agree with `math` to 1e-14 and pass NaN on. `STAND_INS` says what replaces what in compiled code.
Beyond `_LARGEST_ANGLE`, `sin` and `cos` raise, and `Batch` runs that particle again with `EXACT_STAND_INS`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic, overload
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from abc_envs import scalar

# Reassociation would undo the two-part range reductions, so only fused multiply-adds are allowed.
_OPTIONS: dict[str, Any] = {"forceinline": True, "error_model": "numpy", "fastmath": {"contract"}}
_inlined = njit(**_OPTIONS)

_PI_TAIL = 1.2246467991473532e-16
_PI_HIGH = float(np.float32(math.pi))
_PI_LOW = math.pi - _PI_HIGH + _PI_TAIL
_LARGEST_ANGLE = 2.0**29  # up to here, a multiple of _PI_HIGH's 24 bits is exact in 53
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, whose parity is the sum's last bit
_BITS_OF_ONE = int(np.float64(1.0).view(np.int64))
_LN2 = math.log(2.0)
_LN2_HIGH = float(np.float32(_LN2))
_LN2_LOW = _LN2 - _LN2_HIGH + 2.3190468138462996e-17


def _coefficients(series: Chebyshev) -> tuple[float, ...]:
    """Lowest power first."""
    return tuple(map(float, series.convert(kind=Polynomial).coef))


def _economised(first_factorial: int) -> tuple[float, ...]:
    """The Taylor series of cos(r) or sin(r) / r in r², cut to eight terms that serve up to pi / 2."""
    taylor = Polynomial([(-1.0) ** k / math.factorial(2 * k + first_factorial) for k in range(14)])
    return 1.0, *_coefficients(taylor.convert([0, (math.pi / 2) ** 2], Chebyshev).truncate(8))[1:]


_COSINE, _SINE = _economised(0), _economised(1)
_EXPM1 = tuple(1.0 / math.factorial(k) for k in range(1, 14))
# exp(x²) erfc(x) is smooth in 3 / (3 + x), which maps [0, 6] to [1/3, 1]; beyond 6, erf is 1.
_ERFCX = _coefficients(Chebyshev.interpolate(lambda s: special.erfcx(9.0 / (s + 2.0) - 3.0), 18))


@intrinsic
def _polynomial(context: Any, coefficients: Any, x: Any) -> Any:
    """Estrin's scheme, unrolled. A step is bound by latency, and its chain is shorter than Horner's."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def fused(a: Any, b: Any, c: Any) -> Any:
            return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

        terms, power = [builder.extract_value(args[0], k) for k in range(len(coefficients))], args[1]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            terms = [fused(high, power, low) for low, high in pairs] + terms[len(terms) // 2 * 2 :]
            power = builder.fmul(power, power)
        return terms[0]

    return types.float64(coefficients, types.float64), build


@intrinsic
def _raise_if(context: Any, condition: Any) -> Any:
    """Marked as rare. At even odds, LLVM expects scalar code to skip the rest, and does not vectorise."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.if_then(args[0], likely=False):
            context.call_conv.return_user_exc(builder, OverflowError)
        return context.get_dummy_value()

    return types.none(types.boolean), build


@_inlined
def _reduced(x: float) -> tuple[float, float]:
    """The offset from the nearest multiple of pi, and -1 to that multiple. Shared if sin and cos need it."""
    _raise_if(abs(x) > _LARGEST_ANGLE)
    shifted = x * (1.0 / math.pi) + _ROUNDER
    k, parity = shifted - _ROUNDER, np.float64(shifted).view(np.int64) << 63
    return (x - k * _PI_HIGH) - k * _PI_LOW, np.int64(parity | _BITS_OF_ONE).view(np.float64)


@_inlined
def sin(x: float) -> float:
    r, sign = _reduced(x)
    return sign * r * _polynomial(_SINE, r * r)


@_inlined
def cos(x: float) -> float:
    r, sign = _reduced(x)
    return sign * _polynomial(_COSINE, r * r)


@_inlined
def _split_exp(x: float) -> tuple[float, float]:
    """(s, m) with exp(x) = s * (1 + m), where s is a power of two."""
    k = np.floor(x * (1.0 / _LN2) + 0.5)
    k = k if k > -1023.0 else -1023.0  # the bits of zero; NaN lands here too and travels on in r
    k = k if k < 1024.0 else 1024.0  # the bits of infinity
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    r = -1.0 if r < -1.0 else 1.0 if r > 1.0 else r
    return np.int64((np.int64(k) + 1023) << 52).view(np.float64), r * _polynomial(_EXPM1, r)


@_inlined
def exp(x: float) -> float:
    scale, rest = _split_exp(x)
    return scale * (1.0 + rest)


@_inlined
def tanh(x: float) -> float:
    scale, rest = _split_exp(-2.0 * abs(x))
    expm1 = scale * rest + (scale - 1.0)
    return math.copysign(expm1 / (expm1 + 2.0), x)


@_inlined
def erf(x: float) -> float:
    a = 6.0 if abs(x) > 6.0 else abs(x)
    return math.copysign(1.0 - exp(-a * a) * _polynomial(_ERFCX, 9.0 / (3.0 + a) - 2.0), x)


@njit(forceinline=True, error_model="numpy", fastmath=False)
def _wrap(angle: float) -> float:
    """Compiled, `math.floor` gives a 64-bit integer, which is slow to convert and can overflow."""
    return angle - math.tau * np.floor(angle * scalar.TURNS_PER_RADIAN + 0.5)


def _elementwise(function: Any) -> Callable[..., Any]:
    """Like a NumPy function of one argument: `function` on a number, and on each entry of an array."""

    def stand_in(x: Any) -> Any:
        raise NotImplementedError("only for compiled code")

    def on_number(x: Any) -> Any:
        return function(float(x))

    def on_array(x: Any) -> Any:
        entries = np.asarray(x).ravel()
        out = np.empty(entries.size)
        for i in range(entries.size):
            out[i] = function(entries[i])
        return out.reshape(np.asarray(x).shape)

    def choose(x: Any) -> Any:
        return on_number if isinstance(x, types.Number) else on_array

    on_number.__qualname__ += function.__name__
    on_array.__qualname__ += function.__name__
    overload(stand_in, jit_options=_OPTIONS)(choose)
    return stand_in


def _clip(x: Any, low: Any, high: Any) -> Any:
    raise NotImplementedError("only for compiled code")


@overload(_clip, jit_options=_OPTIONS)
def _clip_numbers_too(x: Any, low: Any, high: Any) -> Any:
    """Numba's own `np.clip` takes arrays only."""

    def on_number(x: Any, low: Any, high: Any) -> Any:
        return low if x < low else high if x > high else x

    def on_array(x: Any, low: Any, high: Any) -> Any:
        return np.clip(np.asarray(x), low, high)

    return on_number if all(isinstance(arg, types.Number) for arg in (x, low, high)) else on_array


EXACT_STAND_INS: dict[Any, Any] = {np.clip: _clip, scalar.wrap: _wrap}
STAND_INS = EXACT_STAND_INS | {math.erf: erf}
for _function in (sin, cos, exp, tanh):
    STAND_INS[getattr(math, _function.__name__)] = _function
    STAND_INS[getattr(np, _function.__name__)] = _elementwise(_function)
