"""Finds sensors that round, clip or hold their readings, or whose noise grows with the signal.

The first three repeat a value exactly. So does a system at rest, read by an ideal sensor. They are therefore
believed only where the fit with ideal sensors cannot explain the repeats.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from abc_agents.inference.history import History
from abc_agents.inference.likelihoods.residuals import OBSERVED
from abc_agents.inference.noise_models import Account
from abc_agents.simulation.gauges import Gauges
from abc_agents.simulation.kalman import OUTLIER

_FEWEST = 2  # repeats, which chance does not give a continuous value
_COARSE = 0.1  # the share of repeats from which rounding errors are no longer independent
_EVEN, _MOSTLY = 0.2, 0.6  # how far the gaps between levels may differ, in this share of them
_EXPLAINED, _SMALLER = 3.0, 0.3  # an error in least noise levels, and as a share of the other errors
_LEAP = 3.0  # times nearly the largest other move
_PILE = 1.5  # times the readings at the next level, for a rounded limit
_GROWTHS, _SIZES = np.r_[0.0, np.geomspace(0.3, 100.0, 12)], np.geomspace(0.2, 5.0, 15)
_SIGNIFICANCE = 0.01


def regauged(gauges: Gauges, account: Account, history: History) -> Gauges | None:
    """Better gauges than those under which an account was fitted, if it shows a need."""
    columns = [_Column(history, channel) for channel in range(len(gauges.step))]
    found, fit, floors = Gauges(*map(np.copy, gauges)), account.peaks[0], np.exp(account.likelihood.floor[1:])
    for channel, column in enumerate(columns):
        fitted = _Column(account.likelihood.history, channel)
        errors, deviations = (part[:, OBSERVED][:, channel] for part in fit.residuals)
        if (
            gauges.step[channel] and account.step_errors
        ):  # a limit looks like a level where the signal settled
            found.low[channel], found.high[channel] = column.limits(gauges.step[channel])
        elif not (gauges.censoring[channel] or gauges.held[channel]) and column.is_unexplained(
            fitted, errors, floors[channel]
        ):
            found.step[channel] = step = column.step()
            if not step:
                found.low[channel], found.high[channel] = column.limits(0.0)
            found.held[channel] = column.is_held(step, found.low[channel], found.high[channel])
        elif not gauges.step[channel] and account.noise()[1 + channel]:
            level = np.exp(fit.levels[1 + channel])
            plain = (
                (gauges.low[channel] < fitted.values) & (fitted.values < gauges.high[channel]) & ~fitted.first
            )
            found.growth[channel] = _growth(
                fitted.values[plain], errors[plain], deviations[plain], level, gauges.growth[channel]
            )
    if not gauges.growth.any() and (growing := found.growth > 0).mean() >= 0.5:
        # A system's own noise can hide the growth in one of several sensors that are otherwise alike.
        sizes = np.array([np.sqrt(np.nanmean(column.values**2)) or np.inf for column in columns])
        found.growth[~growing] = np.median((found.growth * sizes)[growing]) / sizes[~growing]
        found.growth[~np.isfinite(found.growth)] = 0.0
    return None if np.array_equal(found, gauges) else found


def without_stale(gauges: Gauges, history: History) -> History:
    """The episodes, with NaN for readings that were only held over."""
    if not gauges.held.any():
        return history

    def fresh(readings: np.ndarray) -> np.ndarray:
        # After a gap there is no telling how old a value is, unless gaps are the rule.
        gaps = np.isnan(readings)
        doubtful = np.vstack([gaps[:1], gaps[:-1]]) & (gauges.held > 0) & (gaps.mean(axis=0) < 0.5)
        return np.where(doubtful, np.nan, gauges.fresh(readings, _before(readings)))

    return [replace(episode, observations=fresh(episode.observations)) for episode in history]


def _before(readings: np.ndarray) -> np.ndarray:
    """For each row, each channel's latest reading before it, or NaN."""
    rows = np.where(np.isnan(readings), 0, np.arange(len(readings))[:, None])
    latest = np.take_along_axis(readings, np.maximum.accumulate(rows), 0)
    return np.vstack([np.nan * latest[:1], latest[:-1]])


class _Column:
    """One channel's readings, with the episodes end to end."""

    def __init__(self, history: History, channel: int) -> None:
        parts = [episode.observations[:, channel, None] for episode in history]
        self.values = np.vstack(parts)[:, 0]
        self.moves = np.concatenate([(rows - _before(rows))[:, 0] for rows in parts])
        self.first = np.concatenate([np.arange(len(episode) + 1) == 0 for episode in history])
        self.repeats, self.changes = self.moves == 0, np.abs(self.moves) > 0

    def is_unexplained(self, fitted: _Column, errors: np.ndarray, floor: float) -> bool:
        """Whether it has exact repeats, and a fit with these errors on part of it does not expect them."""
        piled = np.isin(fitted.values, self.limits(0.0)) & ~fitted.first
        suspects, sizes = fitted.repeats | piled, np.abs(errors)
        if suspects.sum() < _FEWEST or not self.changes.any():
            return False
        if self.step():
            return bool(np.sqrt(np.mean(sizes[fitted.changes | suspects] ** 2)) > _EXPLAINED * floor)
        usual = np.median(sizes[fitted.changes]) if fitted.changes.any() else 0.0
        stairs = (self.changes[:-1] & self.repeats[1:]).sum() > _MOSTLY * self.changes.sum()
        return bool(np.median(sizes[suspects]) > max(_EXPLAINED * floor, 0.0 if stairs else _SMALLER * usual))

    def step(self) -> float:
        """What it is rounded to, if that is coarse."""
        if self.repeats.sum() < _COARSE * (self.repeats | self.changes).sum() or not self.changes.any():
            return 0.0
        gaps = np.diff(np.unique(self.values[~np.isnan(self.values)]))
        even = gaps < (1 + _EVEN) * gaps.min()
        sure = len(gaps) > 2 or self.changes.sum() > 2 * len(gaps) or gaps.min() == round(gaps.min())
        return float(gaps[even].mean()) if sure and even.mean() >= _MOSTLY else 0.0

    def limits(self, step: float) -> tuple[float, float]:
        """Its extremes, where readings pile up at them."""
        levels, counts = np.unique(self.values[~np.isnan(self.values) & ~self.first], return_counts=True)
        if len(levels) <= _FEWEST:
            return -np.inf, np.inf
        low, high = (
            counts[end] > max(_FEWEST, _PILE * (counts[beside] if step else counts[1:-1].max()))
            for end, beside in ((0, 1), (-1, -2))
        )
        low, high = low and not self._leaps_from(levels[0]), high and not self._leaps_from(levels[-1])
        return levels[0] if low else -np.inf, levels[-1] if high else np.inf

    def _leaps_from(self, level: float) -> bool:
        """A signal leaves a limit as it moves elsewhere. From a stuck value or an error code, it leaps."""
        leaving = self.changes & np.isclose(self.values - self.moves, level, rtol=1e-9, atol=0)
        others = self.changes & ~leaving & (self.values != level)
        sizes = np.abs(self.moves)
        return bool(
            leaving.any()
            and others.any()
            and np.median(sizes[leaving]) > _LEAP * np.quantile(sizes[others], 0.95)
        )

    def is_held(self, step: float, low: float, high: float) -> bool:
        """Rounding repeats too, but then about as often as it changes by a single step."""
        if (self.repeats & (low < self.values) & (self.values < high)).sum() < _FEWEST:
            return False
        sizes = np.abs(self.moves[self.changes])
        single = sizes < 1.5 * (step or sizes.min())
        return bool(single.mean() < 1 - _MOSTLY and self.repeats.sum() >= 2 * single.sum())


def _growth(
    values: np.ndarray, errors: np.ndarray, deviations: np.ndarray, level: float, growth: float
) -> float:
    """The growth that makes these errors likeliest, if it is significantly better than the present one."""
    signal, read = values - errors, errors != 0
    signal, squares = signal[read], np.minimum(errors[read] ** 2, (2 * OUTLIER * deviations[read]) ** 2)
    if not signal.any():
        return growth
    own = level**2 * (1 + (growth * signal) ** 2)
    others, growths = (
        np.maximum(deviations[read] ** 2 - own, 0.0),
        np.r_[growth, _GROWTHS / np.sqrt(np.mean(signal**2))],
    )
    fits = []
    for candidate in growths:
        shape = 1 + (candidate * signal) ** 2
        variances = others + np.outer(_SIZES * own.mean() / shape.mean(), shape)
        losses = (squares / variances + np.log(variances)).sum(axis=1)
        fits.append((losses.min(), np.var(squares / variances[losses.argmin()]) / 2, candidate))
    # Heavy tails make any difference in variance look larger.
    least, tails, best = min(fits)
    significant = fits[0][0] - least > special.chdtri(1, _SIGNIFICANCE) * max(tails, 1.0)
    return float(best) if significant else growth
