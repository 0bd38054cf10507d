"""Build the manual into doc/_build/html and run its snippets. Warnings are errors."""

import sys
from pathlib import Path

from sphinx.cmd.build import main

if __name__ == "__main__":
    here = Path(__file__).parent
    for builder, extra in ("html", []), ("doctest", ["-D", "plot_gallery=0"]):
        folder = here / "_build" / builder
        if status := main(["-W", "-q", "-b", builder, *extra, str(here), str(folder)]):
            sys.exit(status)
    print(f"The manual is in {here / '_build' / 'html'}")
