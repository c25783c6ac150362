#!/bin/bash
# For each argument KIND:N, install the package of /work/N.txt into the tree /work/N.
set -euo pipefail
umask 022
export PATH=/opt/env/bin:$PATH:/usr/bin PYTHONDONTWRITEBYTECODE=1 PYTHONHASHSEED=0
export SOURCE_DATE_EPOCH=1000000000 UV_NO_INSTALLER_METADATA=1 UV_CACHE_DIR=/work/uv-cache

install() {
    /work/uv pip install --quiet --no-deps --python /opt/env/bin/python \
        --prefix "$tree/opt/env" --requirements "$tree.txt" "$@"
}

for item; do
    tree=/work/${item#*:}
    if [[ $item == wheel:* ]]; then
        install
    # An extension must be compiled against the image's own framework. A package that needs
    # build tools which the image lacks gets a private environment for them.
    elif ! install --no-build-isolation 2>"$tree.log"; then
        grep -qE "ModuleNotFoundError|ImportError|configuration error" "$tree.log" || {
            cat "$tree.log" >&2
            exit 1
        }
        install
    fi
    rm -f "$tree/opt/env/.lock"
    python "${0%/*}/bytecode.py" "$tree" /opt/env/lib
done
