# shellcheck shell=sh
# Sourced by the scripts beside it, after they set $root to the checkout.

find_python() {
    for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11 python3.10 python3.14}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "Python 3.10 or later is needed; install it, or set PYTHON to one (PYTHON=${PYTHON:-})" >&2
    return 1
}

# make_environment NAME EXTRAS: installs the checkout into .venv-NAME with EXTRAS and this machine's
# framework, and sets $python. Nothing is installed again until the requirements change.
make_environment() {
    environment="$root/.venv-$1"
    python="$environment/bin/python"
    if [ "$(uname -s)" = Darwin ]; then
        set -- -e "${root}[$2,mlx]"
    elif nvidia-smi -L >/dev/null 2>&1; then
        set -- -e "${root}[$2,cuda]"
    else
        # With no GPU the kernels run in Triton's interpreter, and this pair is the one that CI tests.
        set -- -e "${root}[$2]" "torch==2.13.0" "triton==3.7.*"
    fi

    wanted="$* $(cksum <"$root/pyproject.toml")"
    if [ -x "$python" ] && [ "$(cat "$environment/installed" 2>/dev/null)" = "$wanted" ]; then
        return
    fi
    echo "Setting up $environment" >&2
    base=$(find_python)
    "$base" -m venv "$environment" >&2
    "$python" -m pip install --quiet --disable-pip-version-check "$@" >&2
    echo "$wanted" >"$environment/installed"
}
