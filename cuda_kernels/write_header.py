"""Build step: write generated.h to the path given, with no dependency installed."""

import runpy
import sys
from pathlib import Path

root = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(root))
signatures = runpy.run_path(str(root / "gpusr" / "backends" / "signatures.py"))
Path(sys.argv[1]).write_text(signatures["generated_header"]())
