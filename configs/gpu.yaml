# yaml-language-server: $schema=schema.json
name: wide-search
description: Twenty laws with 100,000 programs in each generation, one run on each GPU.
problems: [laws]
search:
  backend: cuda   # fail, rather than fall back to the CPU
  population_size: 1e5
  max_time: 5     # so the 40 runs take at most about four minutes, on any GPU
seeds: 2
