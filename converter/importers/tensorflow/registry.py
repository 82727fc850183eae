"""The table of lowerings for TensorFlow's ops.

A string arrives as str, a type as a numpy dtype, a tensor as an Array, and a shape with None for
each unknown size, or as None if its rank is unknown. Files omit an attribute that has its default,
so a lowering's defaults must be TensorFlow's. It may also take `op_type` and `selection`.

An op with several named outputs lists them all in `outputs`, as nodes in a function refer to them
by name. The lowering may return fewer, and a model that reads the others is refused.
"""

import re

from converter.importers.common.lowering import Lowerings

# Attributes that restate the inputs' types and number, or only steer TensorFlow's own runtime.
BOOKKEEPING = re.compile(
    r"_.*|T(?!out$|runcate$).*|N|U|SrcT|Index|(index|shape)_type|element_dtype|use_cudnn_on_gpu"
    r"|grad_[abxy]"
)

LOWERINGS = Lowerings()
lowers = LOWERINGS.register
