"""The suites that ship with gpuchar. Each folder has:

`__init__`  its settings and its `SUITE`, with `trials=imported_later(...)`; it imports neither CuPy nor pandas
`measure`   how to set up, run and verify a cell, beside its kernels; CuPy, never pandas
`report`    `headlines(run)` and `describe(run)` for the overview, and optionally `findings(run)`; pandas, never CuPy
`plots`     the figures that its notebook shows, and optionally `overview(run)`
`command`   optionally, `main(arguments)` for the command of the suite's name

To add one:

- Allocate only through `Gpu`, because its cells share a worker with others. It may use all of `gpuchar.suite` and
  `gpuchar.gpu`, such as `words` for checked patterns.
- Declare its `kernels`, which are compiled before the first cell, and the `key_figures` that the verdict judges.
- Copy another suite's notebook in notebooks/, under this suite's name. Keep the tag `parameters` and the calls of
  `suite_page.opening` and `suite_page.closing`.
- Run `make generated`, and write a test that flips a bit and expects `WrongData`, as tests/test_plugins.py does.

If you delete a suite's folder and notebook, its stored results still open.
"""

# Any other folder comes last.
ORDER = (
    "memory",
    "hierarchy",
    "transfer",
    "collective",
    "compute",
    "chip",
    "integrity",
    "launch",
    "graph",
    "storm",
)
