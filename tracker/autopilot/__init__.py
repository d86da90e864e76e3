"""The MAVLink link: a `bridge` from the service to an autopilot, which sends only what `messages` can build."""
