# From the project's folder: conda env create -f environment.yml
name: cdckit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - pip
  - pip:
      - .[notebook]
