# shellcheck shell=bash
# For test scripts that have several cases. Sourcing this gives the script a scratch folder, and
# makes its exit status that of its cases: 1 if any failed, 77 if all were skipped.
set -u -o pipefail

: "${TIDE_SRCDIR:?run this through make check or ./quickstart run}"
scratch=$(mktemp -d)
passes=0
failures=0

conclude() {
	local status=$?

	chmod -R u+w "$scratch"
	rm -rf "$scratch"
	((status == 0)) || exit "$status"
	((failures == 0)) || exit 1
	((passes > 0)) || exit 77
}
trap conclude EXIT

pass() {
	echo "ok - $1"
	passes=$((passes + 1))
}

fail() {
	echo "not ok - $1"
	failures=$((failures + 1))
}

skip() {
	echo "ok - $1 # SKIP $2"
}

# check NAME COMMAND...: one case. It runs in an empty folder and ends at its first failing command.
# With status 77 it is skipped, and its last line of output is the reason.
check() {
	local name=$1 folder
	shift

	folder=$(mktemp -d -p "$scratch")
	(
		set -e
		cd "$folder"
		"$@"
	) >"$folder.log" 2>&1 </dev/null
	case $? in
	0) pass "$name" ;;
	77) skip "$name" "$(tail -n 1 "$folder.log")" ;;
	*)
		fail "$name"
		tail -n 200 "$folder.log" | sed 's/^/# /'
		;;
	esac
}

# need PROGRAM...: skips the case unless all of them are installed.
need() {
	local program

	for program; do
		command -v "$program" >/dev/null || {
			echo "$program is not installed"
			return 77
		}
	done
}
