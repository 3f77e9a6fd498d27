# What .ci/arm and .ci/windows share. Each takes [--keep FOLDER] [PYTEST ARGUMENTS...], and this sets `home` from them.
cd "$(dirname "$0")/.."
if [[ ${1:-} == --keep ]]; then
    home=$(realpath -m "$2")
    shift 2
    mkdir -p "$home"
else
    home=$(mktemp -d)
    trap 'rm -rf "$home"' EXIT
fi
unset PYTHONDONTWRITEBYTECODE PYTHONPYCACHEPREFIX VIRTUAL_ENV

# Install a package of Debian's, unless a program of it is there. Two calls of apt must not overlap.
install_from_debian() {
    local package=$1 program=$2
    [[ -x $program ]] || DEBIAN_FRONTEND=noninteractive flock /var/lib/apt \
        sh -c "apt-get update -qq && apt-get install -qq -o DPkg::Lock::Timeout=300 --no-install-recommends $package" >/dev/null
}

# Install packages of conda-forge, for another platform, in $home/python.
install_from_conda() {
    local platform=$1
    shift
    micromamba create --quiet --yes --root-prefix "$home/conda" --prefix "$home/python" --platform "$platform" \
        --override-channels --channel conda-forge "$@"
    rm -rf "$home/conda"
}

# Install the wheels that the tests need. Of lazyops only the metadata is used, since the checkout comes first on the path.
install_wheels() {
    local platform=$1 version=$2 folder=$3
    shift 3
    uv pip install --quiet --python "$(command -v python3)" --python-platform "$platform" --python-version "$version" \
        --target "$folder" --only-binary :all: --no-binary lazyops-array ".[hdf5,http]" \
        array-api-strict hypothesis mpmath pytest "$@"
    rm -r "$folder"/{lazyops,lazyops_scheduler}
}
