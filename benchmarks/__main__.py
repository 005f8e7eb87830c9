"""`python -m benchmarks`: the suite against SB3, and then the scripts in the other folders."""

import os
import sys

if __name__ == "__main__":
    # Every contender gets one thread. The libraries read these as they are imported, so that comes after.
    original = dict(os.environ)
    os.environ.update({f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")})
    from benchmarks.suite.command import main

    sys.exit(main(environment=original))
