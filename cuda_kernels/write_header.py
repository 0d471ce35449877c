"""Build step: write generated.h to the path given, with no dependency installed."""

import runpy
import sys
from pathlib import Path

root = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(root))
header = runpy.run_path(str(root / "gpusr" / "backends" / "header.py"))
Path(sys.argv[1]).write_text(header["generated_header"]())
