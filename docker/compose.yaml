# docker compose -f docker/compose.yaml up -d, with your settings in /etc/mav-horizon/horizon.toml
name: mav-horizon

services:
  horizon:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    restart: unless-stopped
    init: true
    # Fixes stay on the host's loopback, and `horizon status` and `horizon view` on the host reach the service.
    network_mode: host
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Unlike `devices`, this admits a V4L2 camera that is absent at the start or comes back under another number.
    device_cgroup_rules: ["c 81:* rw"]
    volumes:
      - /dev:/dev:ro
      - /etc/mav-horizon:/etc/mav-horizon:ro
      - cache:/var/cache/mav-horizon
      - recordings:/var/lib/mav-horizon
    logging:
      driver: local # rotates, so the log cannot fill the disk

volumes:
  cache:
  recordings:
