#!/bin/sh
# Builds or tests a Python operator: finds a Python that will do, and hands over to tools/cli.py.
set -eu

for python in python3 python3.14 python3.13 python3.12 python3.11 python3.10; do
    if "$python" -I -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
        exec "$python" -B "$(dirname "$0")/tools/cli.py" "$@"
    fi
done

found=$(python3 --version 2>/dev/null) || found="no python3"
printf '%s\n' >&2 \
    "error: a Python operator needs Python 3.10 or newer, and this machine has $found." \
    "Install it with one of these, then try again:" \
    "  sudo apt-get install python3 python3-venv    # Debian 12, Ubuntu 22.04 or newer" \
    "  sudo dnf install python3.12" \
    "  brew install python"
exit 1
