#cloud-config
# This is the user data for the launch template of a pool's Auto Scaling group. It needs Debian 12, Ubuntu 22.04 or
# later. Fill in PACKAGE_URL, COORDINATOR_URLS, FINGERPRINT, SLOTS and POOL_TOKEN.
#
# Make the token with `cfleet node token create NAME --pool POOL`, so that it enrols only nodes for backtests. Launch
# with HttpTokens=required and HttpPutResponseHopLimit=1, which keeps it from containers. The instances need no role and
# no open port.
package_update: true
packages: [docker.io, curl]
write_files:
  - path: /root/join-cfleet
    permissions: "0700"
    content: |
      #!/bin/bash
      set -euo pipefail
      curl --fail --silent --show-error --location --retry 5 --output /tmp/cfleet-agent.deb PACKAGE_URL
      apt-get install --yes /tmp/cfleet-agent.deb
      echo 'spot.metadata_url = "http://169.254.169.254"' >>/etc/cfleet/agent.toml
      # The node must have its instance's id as its name, since the instance is terminated by that.
      for try in 1 2 3 4 5; do
          echo POOL_TOKEN | cfleet-agent join COORDINATOR_URLS --fingerprint FINGERPRINT --outbound --mode Backtest \
              --max-instances SLOTS --name "$(cat /var/lib/cloud/data/instance-id)" && exit
          sleep $((try * 10))
      done
      exit 1
runcmd:
  - [/root/join-cfleet]
