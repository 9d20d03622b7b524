"""The self-contained HTML report. It contains results and charts, but no hand images or names."""

from base64 import b64encode
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from edge.tools.evaluation.charts import build_charts
from edge.tools.evaluation.run import EvaluationResults
from edge.tools.evaluation.tables import LEGENDS, build_tables


def render_report(results: EvaluationResults, source_name: str) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment.get_template("report.html").render(
        results=results,
        source=source_name,
        version=version("handgate"),
        legend=LEGENDS[results.plan.protocol],
        tables=build_tables(results),
        charts=build_charts({name: results.outcomes[name] for name in results.plan.charted_methods}),
    )
