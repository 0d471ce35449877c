"""Add lines of text to an export, as comments in its language."""

from collections.abc import Sequence

from gpusr.model.exports import c, excel


def with_comments(text: str, to: str, lines: Sequence[str]) -> str:
    if not lines or to == "json":
        return text
    if to.startswith("excel"):
        return excel.with_comments(text, lines)
    if to == "sympy":
        # sympify joins the lines of its text.
        return f"{text}  # {'; '.join(lines)}"
    if to == "c":
        return "".join(f"{c.comment(line, is_quoted=False)}\n" for line in lines) + text
    # Python looks for a file's encoding in its first two lines, so they hold no user's text.
    sign = "%" if to.startswith("latex") else "#"
    return (
        "".join(
            f"{sign} {line}".strip() + "\n" for line in ["gpusr fitted this formula.", "", *lines]
        )
        + text
    )
