name: gpusr
authors:
  - The gpusr project
description: |
  Symbolic regression that scores whole populations in one kernel call, on a GPU or on the
  vector units of a CPU. It evolves islands of linearly scaled expressions, fits their constants,
  and chooses the formula with the shortest description.
