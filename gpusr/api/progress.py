"""Show a search's progress on stderr: live in a terminal, and as plain lines elsewhere."""

import math
from collections.abc import Iterator

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from gpusr.io.streams import notify, stderr
from gpusr.model.front import r2_text
from gpusr.search.loop import Progress


def _summary(progress: Progress) -> str:
    best = progress.best
    name, value = best.mean_loss or ("R²", best.r2)
    return (
        f"{progress.seconds:.1f} s  generation {progress.generation:,}  "
        f"{progress.evaluations:,} programs  best {name} "
        f"{f'{value:.4g}' if best.mean_loss else r2_text(value)} at size {best.size}"
    )


def with_progress(generations: Iterator[Progress], heading: str) -> Iterator[Progress]:
    notify(heading)
    console = Console(file=stderr())
    if console.is_terminal:
        with Live(console=console, redirect_stdout=False) as live:
            for progress in generations:
                live.update(
                    Group(ProgressBar(1, progress.share_used, 60), Text(_summary(progress)))
                )
                yield progress
        return
    printed_at = -math.inf
    for progress in generations:
        # Lines thin out as a run goes on, so that a log stays short.
        if progress.seconds >= 1.1 * printed_at + 1:
            printed_at = progress.seconds
            notify(_summary(progress))
        yield progress
