import pytest

import converter
from tests.tensorflow_models import const, convert, graph_file, node, placeholder

GRAPH = placeholder("x", 2) + const("k", "float_val: 2") + node("y", "Mul", "x", "k")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (GRAPH.replace("float_val", "flaot_val"), "line 2: the field 'flaot_val'"),
        (GRAPH.replace("dim { size: 2 }", "dim: [{ size: 2 }, < sise: 1 >]"), "line 1: .*'sise'"),
        (GRAPH + "nodes { name: 'z' }", "line 4: the field 'nodes'"),
        (GRAPH.replace("float_val: 2", "float_val: 2 device: 'a'"), "'device'"),
    ],
)
def test_a_misspelt_field_draws_a_warning(tmp_path, text, said):
    with pytest.warns(converter.ConversionWarning, match=said):
        convert(graph_file(tmp_path, text))


def test_fields_that_are_not_read_draw_none(tmp_path):
    extras = """device: "a: {\\" b:" # note: {
        experimental_debug_info { original_node_names: 'c:' } op: "Mul" """
    text = GRAPH.replace('op: "Mul"', extras) + "versions { producer: 27 min_consumer: 12 }"
    assert not convert(graph_file(tmp_path, text)).report.warnings
