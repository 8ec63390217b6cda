# Shared by the scripts of this folder. Each works in a scratch folder that is removed afterwards.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The tests of the compiled code. They switch level in-process, so an emulator sees them all.
default_tests=(
    tests/kernel
    tests/search/test_{add,count,filters,mixed,narrow,sparse}.py tests/vote/test_vote.py
)
test_tools=(pytest ml_dtypes pandas pyarrow scikit-learn)

new_environment() {
    "${PYTHON:-python3}" -m venv --clear "$scratch/venv"
    source "$scratch/venv/bin/activate"
}

# Go to a copy of the sources, so that a build with other flags leaves the checkout's alone.
enter_copy() {
    mkdir "$scratch/copy"
    git ls-files | tar -cT - | tar -xC "$scratch/copy"
    cd "$scratch/copy"
}

install_build_tools() {
    python -c "import tomllib
print(*tomllib.load(open('pyproject.toml', 'rb'))['build-system']['requires'], sep='\\n')" |
        pip install -qr /dev/stdin
}

# Without a card, the GPU's tests run under Triton's interpreter.
install_gpu_extra() {
    pip install -q torch==2.13.0 triton
}

build_here() {
    new_environment
    install_build_tools
    pip install -q "${test_tools[@]}"
    python setup.py -q build_ext --inplace
}

# Run pytest under the given command: on the script's own arguments, or else on the default tests.
arguments=("$@")
run_tests() {
    "$@" -c "import fastknn; print(fastknn._kernel.kernel.__file__)"
    "$@" -m pytest -q "${arguments[@]:-${default_tests[@]}}"
}
