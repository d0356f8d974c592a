"""A program for `cli_tool` to run."""

import json
import os
import subprocess
import sys
import time

match sys.argv[1:]:
    case ["--help"]:
        print(f"\x1b[1musage\x1b[0m: program COMMAND ({os.getpid()})", file=sys.stderr)
        sys.exit(2)
    case ["echo", *words]:
        print(json.dumps(words), end="")
    case ["env"]:
        print(json.dumps(dict(os.environ)))
    case ["read"]:
        print(repr(sys.stdin.read()), end="")
    case ["fail"]:
        print("half")
        sys.exit("no such list")
    case ["crash"]:
        os.kill(os.getpid(), 9)
    case ["print", size, marker]:
        sys.stdout.buffer.write(b"\xff" + b"x" * int(size))
        sys.stdout.flush()
        open(marker, "w").close()
    case ["flood"]:
        while True:
            sys.stdout.write("y" * 2**20)
    case ["spawn", ledger, then]:
        ways = [{}, {"process_group": 0}, {"start_new_session": True}][: int(then[0])]
        children = [subprocess.Popen(["sleep", "999"], **way).pid for way in ways]
        with open(ledger, "w") as file:
            print(os.getpid(), *children, file=file)
        time.sleep(999 * then.endswith("stay"))
