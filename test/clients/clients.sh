# shellcheck shell=bash
# What the tests that drive outside programs share: a private network, and the proof of traffic.
# shellcheck source=test/cases.sh
. "${TIDE_SRCDIR:?run this through make check or ./quickstart run}/test/cases.sh"

clients=$TIDE_SRCDIR/test/clients
export FI_PROVIDER=tide

# Outside programs get the plugin that users install, not the tests' copy with assertions.
use_installable_plugin() {
	export FI_PROVIDER_PATH=${TIDE_BUILDDIR:?}/.libs
}

# apart COMMAND...: in private namespaces, or else on the loopback interface; with a deadline.
# With TIDE_TEST_RDMA set it stays on this host's network, since a private one would have no device.
apart() {
	if [[ -n ${TIDE_TEST_RDMA:-} ]]; then
		set -- timeout -k 5 600 "$@"
	elif "$TIDE_SRCDIR/test/isolate" true 2>/dev/null; then
		set -- "$TIDE_SRCDIR/test/isolate" timeout -k 5 300 "$@"
	else
		set -- env FI_TIDE_IFACE=lo timeout -k 5 300 "$@"
	fi
	TMPDIR=$scratch "$@"
}

# carried TRANSPORT PROCESSES BYTES COMMAND...: runs the command, with its output in the file
# "output". A job can pass without touching the provider, so tide's own log must show that each
# process sent and received, that they sent at least so many bytes, and over that transport alone.
# Shared memory is not forced: tide has to choose it.
carried() {
	local transport=$1 processes=$2 bytes=$3 status=0
	local settings=(-u FI_TIDE_TRANSPORTS FI_LOG_LEVEL=info FI_LOG_PROV=tide)
	shift 3

	[[ $transport == shm ]] || settings+=("FI_TIDE_TRANSPORTS=$transport")
	apart env "${settings[@]}" "$@" >output 2>errors || status=$?
	grep -a -h -v '<info>' output errors || :
	((status == 0)) || return "$status"

	grep -a -h -o 'traffic over .*' output errors | tr -d '(:' |
		awk -v transport="$transport" -v processes="$processes" -v bytes="$bytes" '
		{ print }
		$3 != transport { strays++ }
		$3 == transport && $5 > 0 && $10 > 0 { talkers++; sent += $7 }
		END {
			if (!strays && talkers >= processes && sent >= bytes)
				exit 0
			print "expected", processes, "processes to send", bytes, "bytes over", transport, "alone"
			exit 1
		}'
}

# pingpong_over TRANSPORT OPTION...: fi_pingpong at every size, with its data checks.
pingpong_over() {
	need fi_pingpong
	carried "$1" 2 1000000 "$clients/run-pingpong" -c -I 3 "${@:2}"
}

# mpi_program MPI SOURCE: puts the program in the current folder. A script compiles it only once.
mpi_program() {
	local name kept

	name=$(basename "$2" .c)
	kept=$scratch/${1%-*}-$name
	[[ -x $kept ]] || "$clients/with-mpi" "$1" build "$kept" "$2"
	cp "$kept" "$name"
}

# mpi_check_over TRANSPORT MPI: the self-checking program on four ranks.
mpi_check_over() {
	mpi_program "$2" "$clients/mpi_check.c"
	carried "$1" 4 100000000 "$clients/with-mpi" "$2" run -n 4 ./mpi_check
	grep -q '^all parts passed on 4 ranks$' output
}

# survive_over TRANSPORT TRAFFIC SIGNAL: the example that loses one of four ranks. The others go on
# for longer than any timeout, because a late error entry can still end an Open MPI process.
survive_over() {
	export FI_TIDE_LINK_TIMEOUT_MS=1500 FI_TIDE_CONNECT_TIMEOUT_MS=1500 FI_TIDE_LINGER_MS=1500
	mpi_program openmpi5-ulfm "$TIDE_SRCDIR/test/examples/survive.c"
	carried "$1" 3 10000 "$clients/with-mpi" openmpi5-ulfm run -n 4 ./survive "$2" "$3" 2
	(($(grep -c '^rank [012] has the right answer$' output) == 3))
}
