# From the checkout:  conda env create -f environment.yml && conda activate gpuchar
name: gpuchar
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python =3.12
  - pip
  # Snakemake is not on conda-forge, and these pins are the tested ones.
  # For a driver before 580 or a Volta GPU, write cuda12 in both places; for AMD, rocm.
  - pip:
      - -c requirements/common.txt
      - -c requirements/cuda13.txt
      - -e .[cuda13]
