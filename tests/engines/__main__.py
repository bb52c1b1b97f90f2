"""Keep servers running between test runs: python -m tests.engines serve trino mysql postgres."""

import argparse
import contextlib
import signal

from . import SERVERS, NotInstalled, get


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.engines", description=__doc__)
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("names", nargs="+", choices=SERVERS)
    for name in parser.parse_args().names:
        try:
            server = get(name)
        except NotInstalled as error:
            parser.exit(1, f"{name}: {error}\n")
        print(f"export {server.port_variable}={server.port}", flush=True)
    print("# Ready. Press Ctrl-C to stop.", flush=True)
    signal.pause()


with contextlib.suppress(KeyboardInterrupt):
    main()
