#!/bin/bash
# For each argument KIND:N, install the package of /work/N.txt into the tree /work/N.
# KIND is `wheel`, `source`, or `extension` for a package that builds against the image's framework.
set -euo pipefail
umask 022
export PATH=/opt/env/bin:$PATH:/usr/bin PYTHONDONTWRITEBYTECODE=1 PYTHONHASHSEED=0
export SOURCE_DATE_EPOCH=1000000000 UV_NO_INSTALLER_METADATA=1 UV_CACHE_DIR=/work/uv-cache
repairs=${0%/*}/source_build

# uv gets a process group of its own, so that an interrupted build leaves no compiler running.
trap 'kill -- -$! 2>/dev/null; exit 143' HUP INT TERM

uv_install() {
    set -m
    /work/uv pip install --quiet --no-deps --python /opt/env/bin/python "$@" &
    set +m
    wait $!
}

install() {
    uv_install --prefix "$tree/opt/env" --requirements "$tree.txt" "$@"
}

if [[ $1 != wheel:* ]]; then # wheels and sources never share a call
    scratch=/work/compilers
    . "$repairs/compilers.sh"
    export GPUIMAGE_COMPILERS=$scratch/bin # for sitecustomize.py
fi

for item; do
    tree=/work/${item#*:}
    if [[ $item == wheel:* ]]; then
        install
    # An isolated build would fetch another torch, so the locked tools go beside the image's.
    elif [[ $item == extension:* ]]; then
        [[ ! -s $tree.tools.txt ]] || uv_install --target "$tree.tools" -r "$tree.tools.txt"
        PATH=$tree.tools/bin:$PATH PYTHONPATH=$repairs:$tree.tools install --no-build-isolation
    # Any other package that needs build tools which the image lacks gets a private environment.
    elif ! PYTHONPATH=$repairs install --no-build-isolation 2>"$tree.log"; then
        unfit="ModuleNotFoundError|ImportError|configuration error"
        unfit+="|strip_trailing_zero"          # setuptools 71 or later, beside an old `packaging`
        unfit+="|does not match given version" # 0.0.0, for lack of setuptools_scm
        unfit+="|has no attribute 'origin'"    # find_spec() of a module that is not there
        unfit+="|\.c(pp)?: No such file"       # Cython would have written it
        grep -qE "$unfit" "$tree.log" || {
            cat "$tree.log" >&2
            exit 1
        }
        PYTHONPATH=$repairs install
    fi
    rm -f "$tree/opt/env/.lock"
    python -S "${0%/*}/bytecode.py" "$tree" /opt/env/lib
done
