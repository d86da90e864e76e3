"""From a container to intact frames, for files and live streams alike. docs/packet-loss.md explains the checks."""
