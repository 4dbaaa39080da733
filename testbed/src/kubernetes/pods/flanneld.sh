#!/bin/sh
# Stands in for flanneld. Every node is on one bridge, so a route to each node's pod subnet does the work of VXLAN.
# The stand-in node lists the subnets in /run/flannel/leases, one a line: the subnet, and its node's address or "local".
trap 'exit 0' TERM
while true; do
  if [ -f /run/flannel/leases ]; then
    while read -r subnet address; do
      if [ "$address" != local ]; then
        ip route replace "$subnet" via "$address" dev wire onlink
      elif [ ! -f /run/flannel/subnet.env ]; then
        echo "FLANNEL_SUBNET=$subnet" >/run/flannel/subnet.new
        mv /run/flannel/subnet.new /run/flannel/subnet.env
      fi
    done </run/flannel/leases
  fi
  sleep 1
done
