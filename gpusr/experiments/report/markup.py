"""Build HTML as a tree. Text is escaped when it is written, so a name is never markup."""

import re
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, tostring

Content = Element | str
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff;
  max-width: 1180px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ddd }
p { max-width: 52em }
.scroll { overflow-x: auto; margin: 1em 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: .3em .7em; text-align: left; vertical-align: top; overflow-wrap: normal }
th { border-bottom: 2px solid #999 }
td { border-bottom: 1px solid #e6e6e6; white-space: nowrap }
td:first-child, td:last-child { min-width: 7em; white-space: normal }
td code { display: block; min-width: 20em }
small { color: #666; display: block; white-space: nowrap }
small.long { white-space: normal }
code { font-size: 13px; overflow-wrap: anywhere; white-space: pre-wrap }
svg { max-width: 100%; height: auto; vertical-align: top }
.notice { background: #fff4e0; border-left: 4px solid #e69f00; padding: .5em 1em }
"""


def xml_safe(text: str) -> str:
    """Return the text with a replacement for each character that XML cannot hold."""
    return _NOT_XML.sub("\ufffd", text)


def tag(kind: str, /, *content: Content, **attributes: object) -> Element:
    """Return an element. In an attribute's name, _ stands for a hyphen, and a last _ is dropped."""
    element = Element(
        kind, {k.rstrip("_").replace("_", "-"): str(v) for k, v in attributes.items()}
    )
    for part in content:
        if isinstance(part, Element):
            element.append(part)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + xml_safe(part)
        else:
            element.text = (element.text or "") + xml_safe(part)
    return element


def table(headings: Sequence[str], rows: Iterable[Sequence[Content]]) -> Element:
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", head, body), class_="scroll")


def page(title: str, description: str, body: Iterable[Element]) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag(
            "meta",
            http_equiv="Content-Security-Policy",
            content="default-src 'none'; style-src 'unsafe-inline'",
        ),
        tag("title", title),
        tag("style", _STYLE),
    )
    opening = [tag("h1", title), *([tag("p", description)] if description else [])]
    document = tag("html", head, tag("body", *opening, *body), lang="en")
    return f"<!doctype html>\n{tostring(document, 'unicode', 'html')}\n"
