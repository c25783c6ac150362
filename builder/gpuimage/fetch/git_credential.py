"""A credential helper for git, which by itself reads no netrc but the home directory's.

usage: git_credential.py NETRC OPERATION
"""

import netrc
import sys
from contextlib import suppress
from urllib.parse import urlsplit


def main(path: str, operation: str) -> None:
    asked = dict(line.rstrip("\n").partition("=")[::2] for line in sys.stdin)
    host = urlsplit(f"//{asked.get('host', '')}").hostname
    with suppress(netrc.NetrcParseError):  # its message may quote a password
        if operation == "get" and host and (login := netrc.netrc(path).authenticators(host)):
            print(f"username={login[0]}\npassword={login[2]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
