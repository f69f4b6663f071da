"""Write every page of the reference."""

from docs.generator.pages import PAGES, REFERENCE, render

for name in PAGES:
    (REFERENCE / name).write_text(render(name), encoding="utf-8", newline="\n")
