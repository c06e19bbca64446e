"""A catalogue of sick and healthy GPUs, each planted in a stored run and judged by `gpuchar check`.

docs/catalogue.md has the method and the results.
"""
