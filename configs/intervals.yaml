# yaml-language-server: $schema=schema.json
name: intervals
description: The default search under each setting of interval arithmetic, at equal time.
problems: [keijzer]
search: {max_time: 2}
grid: {interval_arithmetic: [auto, true, false]}
seeds: 3
