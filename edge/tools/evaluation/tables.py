"""Formatting of evaluation results as JSON rows, and as text tables for the terminal, report and docs."""

from collections.abc import Iterator
from typing import NamedTuple

from edge.tools.evaluation.plan import DOOR_METHOD, REQUESTED_METHODS_KEY
from edge.tools.evaluation.run import EvaluationResults
from models.evaluation.metrics import ErrorRate, ScoreDistributions
from models.evaluation.protocols import ProtocolResult
from models.evaluation.tail import TailPoint
from models.papers.published import Experiment, TableCell

FMR_DENOMINATORS = (1_000, 10_000)  # FNMR is reported at a false match rate of 1/N for each N.
LEGENDS = {
    "door": "Rejected counts every enrolled hand that was not given its own name, refusals included. "
    "Ranges are 95% bounds. EER and FNMR are per comparison, with the threshold set after the fact.",
    "paper": "Error is the papers' measure, which they call EER: the share of test hands for which another "
    "hand wins. It says nothing about strangers. Figures in brackets were published for CASIA-MS.",
}


class Table(NamedTuple):
    key: str
    title: str
    rows: list[dict[str, str]]


def iter_json_rows(results: EvaluationResults) -> Iterator[dict[str, object]]:
    """Yield one JSON-serialisable row for each cell of each experiment in `results`."""
    for name, experiment in results.plan.experiments.items():
        for cell in experiment.cells:
            outcome = results.outcomes[cell.method]
            row: dict[str, object] = {"method": cell.method, "protocol": results.plan.protocol}
            row |= {"experiment": name, "row": cell.row, "column": cell.column, "hands": results.hand_count}
            row |= _build_metrics(outcome, results.plan.protocol)
            if cell.method == DOOR_METHOD:
                row["stranger_tail"] = [point._asdict() for point in results.impostor_tail]
            if experiment.is_timing:
                yield row | {"ms": results.descriptor_ms[cell.method], "published_ms": cell.published_value}
            else:
                yield row | {"published_percent": cell.published_value}


def _build_metrics(outcome: ProtocolResult, protocol: str) -> dict[str, object]:
    totals, comparisons = outcome.full_gallery_rates, outcome.distributions
    metrics: dict[str, object] = {
        "error_percent": totals.rejected.percent,
        "rejected": _serialise_rate(totals.rejected),
        "misnamed": _serialise_rate(totals.misnamed),
        "not_acquired": _serialise_rate(outcome.failure_to_acquire),
        "not_enrolled": _serialise_rate(outcome.failure_to_enrol),
        "reasons": dict(totals.reason_counts),
        "genuine_comparisons": len(comparisons.genuine_scores) if comparisons else 0,
        "impostor_comparisons": len(comparisons.impostor_scores) if comparisons else 0,
        "eer_percent": _get_eer_percent(comparisons),
        "fingers_eer_percent": _get_eer_percent(outcome.finger_distributions),
        "fnmr_percent": {
            f"1/{denominator}": _get_fnmr_percent(comparisons, denominator)
            for denominator in FMR_DENOMINATORS
        },
        "chosen": outcome.tuned_parameters,
    }
    if protocol == "door":
        metrics |= {
            "frr_percent": totals.rejected.percent,
            "fpir_percent": _get_impostor_admission_rate(outcome).percent,
        }
        metrics["galleries"] = [
            {"size": size}
            | {key: _serialise_rate(getattr(counts, key)) for key in ("rejected", "misnamed", "admitted")}
            for size, counts in outcome.rates_by_size.items()
        ]
    return metrics


def _serialise_rate(rate: ErrorRate) -> dict[str, object]:
    return {
        "count": rate.count,
        "of": rate.total,
        "percent": rate.percent,
        "bounds_percent": rate.confidence_interval,
    }


def _get_eer_percent(comparisons: ScoreDistributions | None) -> float | None:
    return 100 * comparisons.eer if comparisons else None


def _get_fnmr_percent(comparisons: ScoreDistributions | None, fmr_denominator: int) -> float | None:
    """Return the FNMR of `comparisons`, as a percentage, at an FMR of 1/`fmr_denominator`.

    Return None if there are fewer than `fmr_denominator` impostor scores.
    """
    has_enough_impostors = comparisons and len(comparisons.impostor_scores) >= fmr_denominator
    return (
        100 * comparisons.compute_fnmr_at_fmr(1 / fmr_denominator)
        if comparisons and has_enough_impostors
        else None
    )


def _get_impostor_admission_rate(outcome: ProtocolResult) -> ErrorRate:
    """Return the impostor admission rate (FPIR) at the largest gallery in `outcome` with impostor trials."""
    rates = [counts.admitted for counts in outcome.rates_by_size.values() if counts.admitted.total]
    return rates[-1] if rates else ErrorRate(0, 0)


def build_tables(results: EvaluationResults) -> list[Table]:
    tables = []
    for name, experiment in results.plan.experiments.items():
        if name not in (REQUESTED_METHODS_KEY, "headline"):
            tables.append(Table(name, experiment.title, _build_pivot_rows(experiment, results)))
        elif results.plan.protocol == "paper":
            tables.append(
                Table(name, experiment.title, [_build_paper_row(cell, results) for cell in experiment.cells])
            )
        else:
            tables += _build_door_tables(
                name, {cell.method: results.outcomes[cell.method] for cell in experiment.cells}
            )
    if tail_rows := [_build_tail_row(point) for point in results.impostor_tail]:
        tables.append(
            Table("tail", "Other hands' scores against the model behind the door's threshold", tail_rows)
        )
    return tables


def _build_tail_row(point: TailPoint) -> dict[str, str]:
    return {
        "False matches": f"1/{point.one_in:,}",
        "Score": f"{point.score:.2f}",
        "Model allows": f"{point.allowed:,.0f}" if point.allowed >= 10 else f"{point.allowed:.2g}",
        "Observed": f"{point.observed:,}",
        "Rate is": "extrapolated" if point.is_extrapolated else "testable",
    }


def _build_pivot_rows(experiment: Experiment, results: EvaluationResults) -> list[dict[str, str]]:
    rows: dict[str, dict[str, str]] = {}
    for cell in experiment.cells:
        row = rows.setdefault(cell.row, {experiment.heading: cell.row})
        time_text = f"{results.descriptor_ms[cell.method]:.3f}" if experiment.is_timing else None
        row[cell.column] = _format_with_published(cell, results, time_text)
    return list(rows.values())


def _format_with_published(cell: TableCell, results: EvaluationResults, time_text: str | None = None) -> str:
    measured_text = time_text or _format_percent(
        results.outcomes[cell.method].full_gallery_rates.rejected.percent
    )
    return (
        measured_text
        if cell.published_value is None
        else f"{measured_text} ({cell.published_value:g}{'' if time_text else '%'})"
    )


def _build_paper_row(cell: TableCell, results: EvaluationResults) -> dict[str, str]:
    outcome = results.outcomes[cell.method]
    return {
        "Method": cell.method,
        "Error": _format_with_published(cell, results),
        "Wrong": _format_rate(outcome.full_gallery_rates.rejected),
        "Not segmented": str(outcome.failure_to_acquire.count),
        "EER per comparison": _format_percent(_get_eer_percent(outcome.distributions)),
    }


def _build_door_tables(key: str, outcomes: dict[str, ProtocolResult]) -> list[Table]:
    decision_rows = [
        {
            "Method": method,
            "Enrolled": str(size),
            "Rejected (FRR)": _format_rate(counts.rejected),
            "Misnamed": str(counts.misnamed.count),
            "Strangers admitted (FPIR)": _format_rate(counts.admitted),
        }
        for method, outcome in outcomes.items()
        for size, counts in outcome.rates_by_size.items()
    ]
    failure_rows = [
        {
            "Method": method,
            "Failed to enrol": _format_rate(outcome.failure_to_enrol),
            "Failed to acquire": _format_rate(outcome.failure_to_acquire),
            "Rejections": ", ".join(
                f"{count} {reason}"
                for reason, count in outcome.full_gallery_rates.reason_counts.most_common()
            )
            or "-",
        }
        for method, outcome in outcomes.items()
    ]
    return [
        Table(f"{key}-decisions", "Decisions, by the number of hands enrolled", decision_rows),
        Table(f"{key}-failures", "Failures, with every hand enrolled", failure_rows),
        Table(
            f"{key}-comparisons", "Comparisons", [_build_comparison_row(*pair) for pair in outcomes.items()]
        ),
    ]


def _build_comparison_row(method: str, outcome: ProtocolResult) -> dict[str, str]:
    comparisons = outcome.distributions
    return {
        "Method": method,
        "Genuine": f"{len(comparisons.genuine_scores) if comparisons else 0:,}",
        "Impostor": f"{len(comparisons.impostor_scores) if comparisons else 0:,}",
        "EER": _format_percent(_get_eer_percent(comparisons)),
        "Fingers alone": _format_percent(_get_eer_percent(outcome.finger_distributions)),
    } | {
        f"FNMR at 1/{denominator:,}": _format_percent(_get_fnmr_percent(comparisons, denominator))
        for denominator in FMR_DENOMINATORS
    }


def _format_percent(value: float | None) -> str:
    return "-" if value is None else f"{round(value, 3 if value < 0.1 else 2):g}%"


def _format_rate(rate: ErrorRate) -> str:
    if not rate.total:
        return "-"
    low, high = map(_format_percent, rate.confidence_interval)
    return f"{rate.count}/{rate.total} = {_format_percent(rate.percent)} [{low[:-1]}-{high}]"
