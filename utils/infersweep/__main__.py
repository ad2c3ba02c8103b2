"""`python -m infersweep` is the `infersweep` command."""

from infersweep.cli.main import main

if __name__ == "__main__":
    main()
