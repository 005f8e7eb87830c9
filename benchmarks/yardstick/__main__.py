"""`python -m benchmarks.yardstick`."""

from benchmarks.yardstick.command import main

if __name__ == "__main__":
    main()
