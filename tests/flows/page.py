"""Reading a report's HTML."""

import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

ODD = "</td><script>$x^$&amp;\x1b日本"
AS_TEXT = ODD.replace("\x1b", "\\x1b")


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.texts, self.addresses = set(), [], []
        # By caption: the texts and the colours of each plot, and the rows of each table.
        self.plots, self.colours, self.tables = {}, {}, {}
        self._inside, self._rows = None, []
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self._inside = tag
        self.addresses += [attributes[name] for name in ("src", "href") if name in attributes]
        if tag == "tr":
            self._rows.append([])
        elif tag in ("th", "td"):
            self._rows[-1].append("")
        elif tag == "img":
            drawing = ElementTree.fromstring(base64.b64decode(attributes["src"].partition(",")[2]))
            styles = " ".join(element.get("style", "") for element in drawing.iter())
            self.colours[attributes["alt"]] = set(re.findall(r"#\w{6}", styles.upper())) - {"#FFFFFF", "#000000"}
            self.plots[attributes["alt"]] = [text.text for text in drawing.iterfind(".//{*}text")]

    def handle_endtag(self, tag):
        self._inside = None

    def handle_data(self, text):
        self.texts.append(text)
        if self._inside == "caption":
            self._rows = self.tables[text] = []
        elif self._inside in ("th", "td"):
            self._rows[-1][-1] += text

    def plot(self, start):
        return next(texts for caption, texts in self.plots.items() if caption.startswith(start))
