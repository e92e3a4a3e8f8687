"""A faster form of MobileFaceNet's second layer, for OpenVINO. The arithmetic is the same.

That layer is a convolution over 64 groups of two channels. Such groups leave most of a vector
register empty, so it takes a quarter of the model's time. If the even and the odd channels are
kept in two tensors, it becomes four depthwise convolutions, which are fast.
"""

from typing import Any

import numpy as np

_FIRST_LAYERS = ["Convolution", "Add", "PRelu", "GroupConvolution", "Add", "PRelu", "Convolution"]


def split_channel_pairs(model: Any) -> None:
    """Rewrite an `openvino.Model` of a fixed shape in place, if it starts as MobileFaceNet does."""
    from openvino import opset13 as ops
    from openvino.passes import ConstantFolding, Manager

    (manager := Manager()).register_pass(ConstantFolding())
    manager.run_passes(model)
    layers = _chain(model.input().get_node(), len(_FIRST_LAYERS))
    if [layer.get_type_name() for layer in layers] != _FIRST_LAYERS:
        return
    stem, _, _, grouped, _, _, mixing = layers
    arrays = [layer.input_value(1).get_node().data for layer in layers]
    stem_weights, stem_bias, stem_slopes, pair_weights, bias, slopes, mixing_weights = arrays
    per_channel = stem_bias, stem_slopes, bias, slopes
    if pair_weights.shape[1:3] != (2, 2) or any(a.size != len(stem_weights) for a in per_channel):
        return

    def like(layer: Any, source: Any, weights: Any) -> Any:
        make = ops.group_convolution if layer is grouped else ops.convolution
        return make(source, weights.copy(), **layer.get_attributes())

    def half(values: Any, parity: int) -> Any:
        return values.reshape(1, -1, 1, 1)[:, parity::2].copy()

    inputs, outputs = [], []
    for parity in (0, 1):
        x = like(stem, stem.input_value(0), stem_weights[parity::2])
        inputs.append(ops.prelu(ops.add(x, half(stem_bias, parity)), half(stem_slopes, parity)))
    for parity in (0, 1):
        even, odd = (
            like(grouped, inputs[n], pair_weights[:, parity, n, None, None]) for n in (0, 1)
        )
        x = ops.add(ops.add(even, half(bias, parity)), odd)
        outputs.append(ops.prelu(x, half(slopes, parity)))
    reordered = np.concatenate([mixing_weights[:, 0::2], mixing_weights[:, 1::2]], axis=1)
    mixing.output(0).replace(like(mixing, ops.concat(outputs, 1), reordered).output(0))
    model.validate_nodes_and_infer_types()


def _chain(node: Any, length: int) -> list[Any]:
    """The layers after `node`, while each is its only user and has one array of its own."""
    users = [target.get_node() for target in node.output(0).get_target_inputs()]
    if not length or len(users) != 1:
        return []
    others = [port.get_node().get_type_name() for port in users[0].input_values()[1:]]
    return [*users, *_chain(users[0], length - 1)] if others == ["Constant"] else []
