"""SVG charts for the HTML evaluation report."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from models.evaluation.metrics import ScoreArray, ScoreDistributions
from models.evaluation.protocols import ProtocolResult
from models.evaluation.roc import FALSE_ACCEPT_RATES

OutcomesByMethod = Mapping[str, ProtocolResult]
_DET_TICKS_PERCENT = (0.001, 0.01, 0.1, 1, 5, 20, 50)


class Chart(NamedTuple):
    title: str
    caption: str
    svg: bytes


def build_charts(outcomes: OutcomesByMethod) -> Iterator[Chart]:
    curves = {name: outcome.distributions for name, outcome in outcomes.items() if outcome.distributions}
    finger_curves = {
        f"{name}, fingers alone": outcome.finger_distributions
        for name, outcome in outcomes.items()
        if outcome.finger_distributions
    }
    colours = {name: f"C{index}" for index, name in enumerate([*outcomes, *finger_curves])}
    if curves:
        yield _plot_det(curves | finger_curves, colours)
        yield _plot_roc(curves | finger_curves, colours)
    yield _plot_error_by_gallery_size(outcomes, colours)
    yield _plot_rejection_reasons(outcomes, colours)
    for name, comparisons in curves.items():
        yield _plot_score_histogram(name, comparisons)
    if any(outcome.class_roc is not None for outcome in outcomes.values()):
        yield _plot_class_roc(outcomes, colours)


def _create_axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(5.6, 4), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _render_chart(axes: Axes, title: str, caption: str) -> Chart:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize="small", loc="best")
    figure, svg = axes.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return Chart(title, caption, svg.getvalue())


def _compute_line_width(index: int, line_count: int) -> float:
    """Return the width of line `index` of `line_count`.

    The width decreases with `index`, so that overlapping lines all stay visible.
    """
    return 1.4 + 2.2 * (line_count - 1 - index) / max(line_count - 1, 1)


def _to_normal_deviates(rates: ScoreArray) -> list[float]:
    """Return the probit of each of `rates`, clipped so that a zero rate is plotted on the axis."""
    return [
        NormalDist().inv_cdf(rate) for rate in np.clip(rates, _DET_TICKS_PERCENT[0] / 100, 1 - 1e-9).tolist()
    ]


def _plot_det(curves: Mapping[str, ScoreDistributions], colours: Mapping[str, str]) -> Chart:
    axes = _create_axes("False matches, %", "False non-matches, %")
    for index, (name, curve) in enumerate(curves.items()):
        axes.plot(
            _to_normal_deviates(curve.fmr),
            _to_normal_deviates(curve.fnmr),
            label=name,
            color=colours[name],
            lw=_compute_line_width(index, len(curves)),
        )
    ticks = _to_normal_deviates(np.array(_DET_TICKS_PERCENT) / 100)
    labels = ["0", *(f"{tick:g}" for tick in _DET_TICKS_PERCENT[1:])]
    limits = (ticks[0] - 0.05, 0.5)
    axes.plot(limits, limits, color="0.7", lw=0.8, ls=":")
    axes.set(xticks=ticks, yticks=ticks, xticklabels=labels, yticklabels=labels, xlim=limits, ylim=limits)
    return _render_chart(
        axes, "DET", "Per comparison. Lower left is better; the dotted line crosses at the EER."
    )


def _plot_roc(curves: Mapping[str, ScoreDistributions], colours: Mapping[str, str]) -> Chart:
    axes = _create_axes("False matches, %", "True matches, %")
    for index, (name, curve) in enumerate(curves.items()):
        nonzero_mask = curve.fmr > 0
        min_fmr = 1 / len(curve.impostor_scores)
        x = np.append(curve.fmr[nonzero_mask], min_fmr)
        y = 1 - np.append(curve.fnmr[nonzero_mask], curve.compute_fnmr_at_fmr(min_fmr))
        axes.plot(
            100 * x, 100 * y, label=name, color=colours[name], lw=_compute_line_width(index, len(curves))
        )
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    return _render_chart(axes, "ROC", "Per comparison, down to a single false match. Upper left is better.")


def _plot_error_by_gallery_size(outcomes: OutcomesByMethod, colours: Mapping[str, str]) -> Chart:
    axes = _create_axes("Hands enrolled", "Presentations, %")
    for name, outcome in outcomes.items():
        for rate_name, label, style in (("rejected", name, "o-"), ("admitted", None, "x--")):
            rates = {size: getattr(counts, rate_name) for size, counts in outcome.rates_by_size.items()}
            points = {size: rate.percent for size, rate in rates.items() if rate.total}
            axes.plot(
                list(points), list(points.values()), style, label=label, color=colours[name], clip_on=False
            )
    sizes = sorted({size for outcome in outcomes.values() for size in outcome.rates_by_size})
    axes.set_xscale("log")
    axes.set_xticks(sizes, map(str, sizes))
    axes.minorticks_off()
    axes.set_ylim(0, max(1, axes.get_ylim()[1]))
    has_impostors = any(
        counts.admitted.total for outcome in outcomes.values() for counts in outcome.rates_by_size.values()
    )
    caption = (
        "Solid: enrolled hands not given their own name." + " Dashed: strangers admitted." * has_impostors
    )
    return _render_chart(axes, "Error against gallery size", caption)


def _plot_rejection_reasons(outcomes: OutcomesByMethod, colours: Mapping[str, str]) -> Chart:
    axes = _create_axes("Presentations", "")
    counts = [outcome.full_gallery_rates.reason_counts for outcome in outcomes.values()]
    reasons = [reason for reason, _ in sum(counts, Counter[str]()).most_common()]
    bar_height = 0.7 / len(outcomes)
    for index, (name, reason_counts) in enumerate(zip(outcomes, counts, strict=True)):
        if reasons:
            positions = np.arange(len(reasons)) + (index - (len(outcomes) - 1) / 2) * bar_height
            bars = axes.barh(
                positions,
                [reason_counts[reason] for reason in reasons],
                bar_height,
                label=name,
                color=colours[name],
            )
            axes.bar_label(bars, padding=2, fontsize="small")
    axes.set_yticks(range(len(reasons)), [reason.replace("_", " ") for reason in reasons])
    axes.set(ylim=(max(len(reasons), 2) - 0.5, -0.5), xlim=(0, 1.1 * max(1, axes.get_xlim()[1])))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    caption = "With every hand enrolled." if reasons else "No presentation was refused or rejected."
    return _render_chart(axes, "Refusals and rejections by reason", caption)


def _plot_score_histogram(name: str, comparisons: ScoreDistributions) -> Chart:
    axes = _create_axes("Score", "Comparisons")
    all_scores = np.concatenate([comparisons.genuine_scores, comparisons.impostor_scores])
    min_score = min(np.quantile(all_scores, 0.01), comparisons.genuine_scores[0])
    bin_edges = np.histogram_bin_edges(all_scores, 60, (min_score, all_scores.max()))
    for label, scores, colour in (
        ("other hands", comparisons.impostor_scores, "0.45"),
        ("own hand", comparisons.genuine_scores, "C2"),
    ):
        axes.stairs(
            np.histogram(scores, bin_edges)[0], bin_edges, fill=True, alpha=0.6, label=label, color=colour
        )
    axes.set(yscale="log", ylim=(0.6, None))
    axes.yaxis.set_major_formatter("{x:g}")
    return _render_chart(
        axes, f"Scores: {name}", "Higher is more alike. The lowest 1% against other hands may be cut off."
    )


def _plot_class_roc(outcomes: OutcomesByMethod, colours: Mapping[str, str]) -> Chart:
    axes = _create_axes("False accepts, %", "True positives, %")
    for name, outcome in outcomes.items():
        if outcome.class_roc is not None:
            axes.plot(100 * FALSE_ACCEPT_RATES, 100 * outcome.class_roc, label=name, color=colours[name])
    caption = (
        "The thesis raises each winner's score before drawing this, so it flatters. It is not an error rate."
    )
    return _render_chart(axes, "Class-averaged ROC (thesis, appendix A)", caption)
