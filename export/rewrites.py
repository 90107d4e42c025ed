"""Changes to a graph that alter no answer, and make it valid or faster under onnxruntime."""

from collections import Counter

from onnx import GraphProto


def count_axes_from_zero(graph: GraphProto) -> None:
    """The tracer passes on the negative axes of `movedim`, which ONNX forbids."""
    for node in graph.node:
        if node.op_type == "Transpose":
            for order in node.attribute:
                order.ints[:] = [axis % len(order.ints) for axis in order.ints]


def activate_before_pooling(graph: GraphProto) -> None:
    """Training pools first, to save work. A runtime instead merges a ReLU into the convolution just before it."""
    uses = Counter(name for node in graph.node for name in node.input)
    for first, second in zip(graph.node, graph.node[1:], strict=False):
        chained = list(first.output) == list(second.input) and uses[first.output[0]] == 1
        if (first.op_type, second.op_type) == ("MaxPool", "Relu") and chained:
            first.op_type, second.op_type = second.op_type, first.op_type
            second.attribute.extend(first.attribute)
            first.ClearField("attribute")
            graph.ClearField("value_info")
