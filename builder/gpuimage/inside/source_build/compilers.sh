# Set up the compilers for one package's build. Source it with $scratch naming a directory.
mkdir -p "$scratch/bin"
export CARGO_HOME="$scratch/cargo" CARGO_TARGET_DIR="$scratch/target"
# -march=native means the login node, whose AVX-512 would kill a job on an older or an AMD node.
# Every processor that hosts a GPU of the last decade has Haswell's instructions.
if grep -qw avx2 /proc/cpuinfo; then
    for name in cc c++ gcc g++ gfortran; do
        for tool in $name x86_64-conda-linux-gnu-$name; do
            real=$(command -v $tool) || continue
            printf '#!/bin/bash\nexec %s "${@/-march=native/-march=haswell}"\n' "$real" \
                >"$scratch/bin/$tool"
            chmod +x "$scratch/bin/$tool"
        done
    done
    export PATH="$scratch/bin:$PATH"
    # nvcc would take the compiler beside it.
    export NVCC_PREPEND_FLAGS="${NVCC_PREPEND_FLAGS--ccbin=$scratch/bin/g++}"
    # conda's activation scripts name them, and a build puts /opt/env/bin first on PATH again.
    [ -z "${CC-}" ] || [ ! -f "$scratch/bin/${CC#/opt/env/bin/}" ] || CC=$scratch/bin/${CC##*/}
    [ -z "${CXX-}" ] || [ ! -f "$scratch/bin/${CXX#/opt/env/bin/}" ] || CXX=$scratch/bin/${CXX##*/}
    [ -z "${FC-}" ] || [ ! -f "$scratch/bin/${FC#/opt/env/bin/}" ] || FC=$scratch/bin/${FC##*/}
fi
