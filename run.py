"""The entry point in a checkout. Installed, the `groundtell` command does the same."""

from groundtell.tasks.cli import main

if __name__ == "__main__":
    main()
