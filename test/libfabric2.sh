# shellcheck shell=bash
# For test scripts that need a release of libfabric 2, which comes from conda-forge.
# shellcheck source=test/cases.sh
. "$(dirname "${BASH_SOURCE[0]}")/cases.sh"

environments=${TIDE_MPI_DIR:-$TIDE_BUILDDIR/mpi}

# Prints the library folder of an environment with that release. The MPI tests may have made one.
library_of() {
	local record home=$environments/libfabric$1

	for record in "$environments"/*/conda-meta/libfabric1-"$1".*.json; do
		[[ ! -f $record ]] || home=${record%/conda-meta/*}
	done
	if [[ ! -d $home/lib ]]; then
		need micromamba || return
		micromamba create -q -y -p "$home" --override-channels -c conda-forge \
			"libfabric=$1" >&2 || return
	fi
	echo "$home/lib"
}

# find_library RELEASE: sets `library` to its folder, or reports why not. In CI it may not be absent.
find_library() {
	mkdir -p "$environments"
	# Two scripts may want the same release at once.
	library=$({ flock 9 && library_of "$1"; } 9<"$environments")
	case $?:${CI:-} in
	0:*) return ;;
	77:) skip "libfabric $1" "$library" ;;
	*) fail "libfabric $1 cannot be had: $library" ;;
	esac
	return 1
}
