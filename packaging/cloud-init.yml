#cloud-config
# This is the user data that makes an EC2 instance a node. It needs Debian 12, Ubuntu 22.04 or later.
# Fill in PACKAGE_URL, REGION, COORDINATOR_URLS and FINGERPRINT.
#
# Anything that can read the instance's metadata can read user data, so the join token comes from Systems
# Manager. The instance's role needs ssm:GetParameter on it. Launch with HttpTokens=required and
# HttpPutResponseHopLimit=1, and allow port 7401 from the coordinators alone.
package_update: true
packages: [docker.io, curl, iptables, python3-boto3]
write_files:
  - path: /etc/systemd/system/docker.service.d/no-metadata.conf
    content: |
      # This rule keeps bots away from the instance's metadata, and so from the credentials of its role.
      [Service]
      ExecStartPost=/bin/sh -c 'iptables -C DOCKER-USER -d 169.254.169.254 -j REJECT || \
          iptables -I DOCKER-USER -d 169.254.169.254 -j REJECT'
  - path: /root/join-cfleet
    permissions: "0700"
    content: |
      #!/bin/bash
      set -euo pipefail
      curl --fail --silent --show-error --location --output /tmp/cfleet-agent.deb PACKAGE_URL
      apt-get install --yes /tmp/cfleet-agent.deb
      python3 -c 'import boto3
      ssm = boto3.client("ssm", region_name="REGION")
      print(ssm.get_parameter(Name="/cfleet/join-token", WithDecryption=True)["Parameter"]["Value"])' |
          cfleet-agent join COORDINATOR_URLS --fingerprint FINGERPRINT --name "$(cat /var/lib/cloud/data/instance-id)"
runcmd:
  - [/root/join-cfleet]
