"""A catalogue of sick and healthy GPUs, each planted in a stored run and judged by `gpuchar check`.

docs/catalogue.md has the method and the results. To add a case, yield a `Case` from the `cases()` of its part's module.
tests/judge/test_catalogue.py is the quick form: the main cases, on a small part of one run.
"""
