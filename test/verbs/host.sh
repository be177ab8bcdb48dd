# shellcheck shell=bash
# What the suites share, which test/verbs/run starts on a host with an RDMA device.
# shellcheck source=test/clients/clients.sh
. "$(dirname "$0")/../clients/clients.sh"

export TIDE_TEST_RDMA=1
export IPATH_NO_BACKTRACE=1 # or a library that libfabric loads takes over the fatal signals

# In the emulator, starting libfabric takes longer than most tests do. Its verbs provider reads the
# kernel's symbols, and tries out every device unless one of its settings is absurd.
if [[ -n ${SOFTRDMA_GUEST:-} ]]; then
	mount --bind /dev/null /proc/kallsyms
	export FI_VERBS_TX_SIZE=-1
fi

# An endpoint on loopback may listen on no device (rule S1), so the tests bind a device's address.
device_address() {
	local name

	for name in $(cat /sys/class/infiniband/*/ports/*/gid_attrs/ndevs/0 2>/dev/null
		basename -a /sys/class/infiniband/*/device/net/*); do
		ip -4 -o address show dev "$name" up 2>/dev/null
	done | awk -F '[ /]+' 'NR == 1 { print $4 }'
}
export TIDE_TEST_ADDRESS=${TIDE_TEST_ADDRESS:-$(device_address)}

# Soft-RoCE has the first of these counters, and hardware the second.
packets_sent() {
	local counter value sum=0

	for counter in /sys/class/infiniband/*/ports/*/{hw_counters/sent_pkts,counters/port_xmit_packets}; do
		[[ -r $counter ]] && read -r value <"$counter" && sum=$((sum + value))
	done
	echo "$sum"
}

# counted PACKETS COMMAND...: the devices must have sent that many packets while it ran.
counted() {
	local before sent status

	before=$(packets_sent)
	"${@:2}"
	status=$?
	sent=$(($(packets_sent) - before))
	echo "# the devices sent $sent packets, and at least $1 were expected"
	((status == 0 && sent >= $1))
}
