#!/usr/bin/env bash
# A reconstruction, for the benchmark, of how SDN scripts used to set up a pod:
# one flock for the node, and a process for each step. It does a job like
# sluice-ovs's (address, veth, port, anti-spoofing and delivery flows) and no
# needless work: all else is done by the shell itself.
set -euo pipefail
state=/run/global-lock bridge=br0
veth=v$CNI_CONTAINERID pod=${CNI_NETNS##*/}
ofctl=(ovs-ofctl -O OpenFlow13)

exec 9>"$state.lock"
flock 9

case $CNI_COMMAND in
ADD)
	last=1
	[ ! -e "$state.last" ] || read -r last <"$state.last"
	number=$((last + 1))
	echo "$number" >"$state.last"
	echo "$number" >"$state.$veth"
	address=10.128.$((number / 256)).$((number % 256))

	ip link add "$veth" up type veth peer name "$CNI_IFNAME" netns "$pod"
	ip -n "$pod" address add "$address/18" dev "$CNI_IFNAME"
	ip -n "$pod" link set "$CNI_IFNAME" up
	ip -n "$pod" route add default via 10.128.0.1
	ovs-vsctl add-port "$bridge" "$veth" -- set Interface "$veth" ofport_request="$number"
	"${ofctl[@]}" add-flow "$bridge" "cookie=$number,table=0,in_port=$number,ip,nw_src=$address,actions=goto_table:1"
	"${ofctl[@]}" add-flow "$bridge" "cookie=$number,table=0,in_port=$number,arp,arp_spa=$address,actions=goto_table:1"
	"${ofctl[@]}" add-flow "$bridge" "cookie=$number,table=1,ip,nw_dst=$address,actions=output:$number"
	"${ofctl[@]}" add-flow "$bridge" "cookie=$number,table=1,arp,arp_tpa=$address,actions=output:$number"
	echo "{\"cniVersion\": \"1.0.0\", \"ips\": [{\"address\": \"$address/18\", \"gateway\": \"10.128.0.1\"}]}"
	;;
DEL)
	[ -e "$state.$veth" ] || exit 0
	read -r number <"$state.$veth"
	"${ofctl[@]}" del-flows "$bridge" "cookie=$number/-1"
	ovs-vsctl --if-exists del-port "$bridge" "$veth"
	ip link delete "$veth"
	;;
esac
