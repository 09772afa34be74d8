"""One slice of the outstanding GPU work: python -m benchmarks.gpu minutes=8 data=FOLDER out=DIR"""

import sys
import time

import psutil

from benchmarks.gpu.command import run_slice
from benchmarks.gpu.work import Keys
from harness import InputError
from harness.settings.sources import split_arguments

if __name__ == "__main__":
    try:
        file, keys = split_arguments(sys.argv[1:])
        if file:
            raise InputError(f"{__doc__}. Its keys are {', '.join(Keys.model_fields)}.")
        run_slice(time.time() - psutil.Process().create_time(), **keys)
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command resumes.")
