"""`python -m benchmarks.measured --data FOLDER`."""

from benchmarks.measured.command import main

if __name__ == "__main__":
    main()
