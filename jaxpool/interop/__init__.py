"""Other frameworks' pooling layers as callables on arrays in their layout, and ONNX export.

Each reader translates a layer's own description, with that framework's defaults. A key that is
not understood, or a layer that cannot be reproduced exactly, is an error that names it.
`pooling_layers` reads all those of a model.
"""

from jaxpool.interop._dlprimitives import from_dlprimitives
from jaxpool.interop._keras import from_keras
from jaxpool.interop._lbann import from_lbann
from jaxpool.interop._listing import pooling_layers
from jaxpool.interop._mnn import from_mnn
from jaxpool.interop._onnx_export import to_onnx
from jaxpool.interop._onnx_import import from_onnx
from jaxpool.interop._openvino import from_openvino
from jaxpool.interop._paddle import from_paddle
from jaxpool.interop._sentence_transformers import from_sentence_transformers
from jaxpool.interop._torch import from_torch

__all__ = [
    "from_dlprimitives",
    "from_keras",
    "from_lbann",
    "from_mnn",
    "from_onnx",
    "from_openvino",
    "from_paddle",
    "from_sentence_transformers",
    "from_torch",
    "pooling_layers",
    "to_onnx",
]
