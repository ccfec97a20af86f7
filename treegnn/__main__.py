"""``python -m treegnn`` is the ``treegnn`` command."""

from treegnn.cli import main

main()
