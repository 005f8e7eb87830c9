"""Two embedded pairs. Each takes `(x, h, action, params)` to the next vector and an estimate of its error."""

from collections.abc import Callable
from typing import Any

from abc_envs.ode.algebra import Algebra

Method = Callable[[Any, float, Any, Any], tuple[Any, Any]]


def cash_karp(rates: Callable[..., Any], algebra: Algebra) -> Method:
    """The explicit Runge-Kutta pair of Cash and Karp (1990), of orders 5 and 4."""
    add = algebra.add

    @algebra.marked
    def mix(y: Any, h: float, a: float, first: Any, b: float, second: Any) -> Any:
        return add(add(y, h * a, first), h * b, second)

    def method(x: Any, h: float, action: Any, p: Any) -> tuple[Any, Any]:
        k1 = rates(x, action, p)
        k2 = rates(add(x, h * (1 / 5), k1), action, p)
        k3 = rates(mix(x, h, 3 / 40, k1, 9 / 40, k2), action, p)
        k4 = rates(add(mix(x, h, 3 / 10, k1, -9 / 10, k2), h * (6 / 5), k3), action, p)
        k5 = rates(mix(mix(x, h, -11 / 54, k1, 5 / 2, k2), h, -70 / 27, k3, 35 / 27, k4), action, p)
        y = mix(mix(x, h, 1631 / 55296, k1, 175 / 512, k2), h, 575 / 13824, k3, 44275 / 110592, k4)
        k6 = rates(add(y, h * (253 / 4096), k5), action, p)
        fifth = mix(mix(x, h, 37 / 378, k1, 250 / 621, k3), h, 125 / 594, k4, 512 / 1771, k6)
        y = mix(mix(x, h, 2825 / 27648, k1, 18575 / 48384, k3), h, 13525 / 55296, k4, 277 / 14336, k5)
        return fifth, add(add(y, h * (1 / 4), k6), -1.0, fifth)

    return algebra.marked(method)


def rodas(rates: Callable[..., Any], algebra: Algebra) -> Method:
    """Hairer and Wanner's Rosenbrock pair, of orders 4 and 3. It is L-stable, and needs no iteration."""
    add, solve, factor = algebra.add, algebra.solve, algebra.factor_for(rates)

    @algebra.marked
    def mix(y: Any, scale: float, a: float, first: Any, b: float, second: Any) -> Any:
        return add(add(y, scale * a, first), scale * b, second)

    def method(x: Any, h: float, action: Any, p: Any) -> tuple[Any, Any]:
        f, r = rates(x, action, p), 1.0 / h
        m = factor(x, f, action, p, 4.0 * r)
        k1 = solve(m, f)
        k2 = solve(m, add(rates(add(x, 1.544, k1), action, p), -5.6688 * r, k1))

        f = rates(mix(x, 1.0, 0.9466785280815826, k1, 0.2557011698983284, k2), action, p)
        k3 = solve(m, mix(f, r, -2.430093356833875, k1, -0.2063599157091915, k2))

        y = add(mix(x, 1.0, 3.314825187068521, k1, 2.896124015972201, k2), 0.9986419139977817, k3)
        f = mix(rates(y, action, p), r, -0.1073529058151375, k1, -9.594562251023355, k2)
        k4 = solve(m, add(f, -20.47028614809616 * r, k3))

        y = mix(x, 1.0, 1.221224509226641, k1, 6.019134481288629, k2)
        y = mix(y, 1.0, 12.53708332932087, k3, -0.6878860361058950, k4)
        f = mix(rates(y, action, p), r, 7.496443313967647, k1, -10.24680431464352, k2)
        k5 = solve(m, mix(f, r, -33.99990352819905, k3, 11.70890893206160, k4))

        y = add(y, 1.0, k5)
        f = mix(rates(y, action, p), r, 8.083246795921522, k1, -7.981132988064893, k2)
        f = mix(f, r, -31.52159432874371, k3, 16.31930543123136, k4)
        k6 = solve(m, add(f, -6.058818238834054 * r, k5))
        return add(y, 1.0, k6), k6

    return algebra.marked(method)
