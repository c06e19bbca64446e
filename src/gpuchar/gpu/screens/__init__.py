"""Screens: work whose purpose is to find a GPU that computes or stores wrongly. Several suites use them."""

SCALAR_UNITS = ("fp64", "fp32", "fp16", "integer", "special", "conversion", "shuffle", "shared", "registers")
TENSOR_TYPES = ("tf32", "fp16", "bf16", "fp8", "int8")
