"""Keeps the samples' servers up until interrupted, and writes an env file for each sample and twin.

After `. FOLDER/python.env; cd "$SERVICE"`, `sh -c "$START"` starts the service, "$READY" answers once it is
up, and `sh -c "$JOURNEY"` tests it.
"""

import argparse
import contextlib
import shlex
import signal
from pathlib import Path

from services import SAMPLES, samples

parser = argparse.ArgumentParser(prog="python -m services", description=__doc__)
parser.add_argument("folder", type=Path, help="where the env files go")
folder = parser.parse_args().folder
folder.mkdir(parents=True, exist_ok=True)
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.default_int_handler)

with contextlib.suppress(KeyboardInterrupt), samples() as prepare:
    for name in SAMPLES:
        for repaired in (False, True):
            service = prepare(name, repaired)
            values = service.env | {
                "SERVICE": str(service.folder),
                "START": service.start,
                "READY": service.ready,
                "JOURNEY": shlex.join(service.journey),
            }
            path = folder / (f"{name}-repaired.env" if repaired else f"{name}.env")
            path.write_text("".join(f"export {key}={shlex.quote(value)}\n" for key, value in values.items()))
            print(path)
    print("The servers are up. Ctrl-C stops them.", flush=True)
    while True:
        signal.pause()
