import pytest

from models.evaluation.trials import EvaluationError
from models.papers.method import parse_method
from models.papers.published import EXPERIMENTS


def test_spc_rpnn_defaults_to_four_fingers_and_per_light_length():
    method = parse_method("SPC-RPNN")
    assert {light: spc.length for light, (spc,) in method.candidates.items()} == {"blue": 11, "white": 9}
    assert method.options.used_fingers == ("index", "middle", "ring", "little")


def test_parser_accepts_mixed_options_and_descriptor_parameters():
    method = parse_method("ellbp-fcfnn-white: length=9, v1=0.7, without=thumb+ring, knuckle=no, cross")
    assert [vars(ellbp) for ellbp in method.candidates["white"]] == [{"length": 9, "v1": 0.7}]
    assert method.options.used_fingers == ("index", "middle", "little")
    assert (method.options.knuckle, method.options.cross) == (False, True)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("spc-pnn", "unknown method"),
        ("sift-rpnn", "the descriptors are spc"),
        ("spc-rpnn:length=8", "length: must be odd .* got 8"),
        ("spc-rpnn:length=99999", "length: Input should be less"),
        ("spc-rpnn:radius=2", "radius is not one of length"),
        ("spc-rpnn:block=3,block=5", "twice"),
        ("spc-rpnn:missing=thumb", "not among the fingers used"),
        ("spc-rpnn:salvage", "need missing"),
        ("spc-rpnn:cross,train=3", "cross"),
        ("spc-rpnn:without=index+middle+ring+little", "little excludes every finger"),
        ("gdp-rpnn:beta=nan", "beta"),
    ],
)
def test_invalid_method_error_states_cause(text, expected_message):
    with pytest.raises(EvaluationError, match=expected_message):
        parse_method(text)


def test_published_values_are_consistent_across_tables():
    values_by_method = {}
    for name, experiment in EXPERIMENTS.items():
        for cell in experiment.cells:
            method = parse_method(cell.method)
            if name.startswith("table-") and "." in name and not experiment.is_timing:
                key = (method.network, *method.candidates.items(), method.options)
                values_by_method.setdefault(key, []).append(cell.published_value)
    repeated_values = [values for values in values_by_method.values() if len(values) > 1]
    assert len(repeated_values) > 4
    assert all(len(set(values)) == 1 for values in repeated_values)
