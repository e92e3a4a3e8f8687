"""A recogniser with the layers and size of buffalo_l's ResNet-50, and random weights.

It shows the time and memory that such a model takes. Its templates mean nothing.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

STAGES = (64, 3), (128, 4), (256, 14), (512, 3)  # channels and blocks


def write_resnet50(path):
    random, nodes, weights = np.random.default_rng(0), [], []

    def add(kind, inputs, *arrays, **attributes):
        name = f"{kind}{len(nodes)}"
        names = [f"{name}_{number}" for number in range(len(arrays))]
        weights.extend(map(numpy_helper.from_array, (a.astype("f4") for a in arrays), names))
        nodes.append(helper.make_node(kind, [*inputs, *names], [name], name, **attributes))
        return name

    def normal(*shape):
        return random.standard_normal(shape, np.float32) / np.prod(shape[1:]) ** 0.5

    def conv(x, ins, outs, side=3, stride=1):
        arrays = normal(outs, ins, side, side), normal(outs) / 10
        return add("Conv", [x], *arrays, pads=[side // 2] * 4, strides=[stride] * 2)

    def norm(x, size):
        scale, variance = random.uniform(0.5, 1, (2, size))
        return add("BatchNormalization", [x], scale / 2, normal(size), normal(size), variance)

    def prelu(x, size):
        return add("PRelu", [x], random.uniform(0, 0.5, (size, 1, 1)))

    x, ins = prelu(conv("crops", 3, 64), 64), 64
    for outs, blocks in STAGES:
        for stride in [2] + [1] * (blocks - 1):
            y = conv(prelu(conv(norm(x, ins), ins, outs), outs), outs, outs, stride=stride)
            x, ins = add("Add", [y, conv(x, ins, outs, 1, 2) if stride == 2 else x]), outs
    x = add("Gemm", [add("Flatten", [norm(x, 512)])], normal(512, 512 * 49), normal(512), transB=1)
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", *shape])]
        for name, shape in (("crops", [3, 112, 112]), (x, [512]))
    ]
    graph = helper.make_graph(nodes, "resnet50", *ports, weights)
    opsets = [helper.make_opsetid("", 11)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=7), path)
