#!/bin/sh
# Stands in for Flannel's CNI plugin: it hands the subnet that flanneld wrote down to the real bridge plugin.
set -eu
FLANNEL_SUBNET=
if [ -f /run/flannel/subnet.env ]; then
  # shellcheck source=/dev/null
  . /run/flannel/subnet.env
elif [ "$CNI_COMMAND" = DEL ]; then
  exit 0
elif [ "$CNI_COMMAND" != VERSION ]; then
  echo '{"code": 999, "msg": "failed to load flannel subnet.env file: no such file or directory"}'
  exit 1
fi
exec /opt/cni/bin/bridge <<END
{
  "cniVersion": "1.0.0", "name": "cbr0", "type": "bridge", "hairpinMode": true, "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "$FLANNEL_SUBNET", "dataDir": "/run/cni"}
}
END
