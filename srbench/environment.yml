channels:
  - conda-forge
dependencies:
  - python>=3.11
  - cxx-compiler
  - pip
