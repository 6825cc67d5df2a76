"""Run the commands in the README and the guides, and rewrite the output that they show.

python -m scripts.doc_outputs

Each passage between two … lines is replaced by the printed passage that is most like it, so read the diff. To show
other lines, write their first and last roughly, and run this again.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.environment import isolate
from tests.support.transcripts import PAGES, refreshed

if __name__ == "__main__":
    isolate(os.environ)
    for page in PAGES:
        with TemporaryDirectory() as folder:
            page.write_text(refreshed(page.read_text(encoding="utf-8"), Path(folder)), encoding="utf-8")
