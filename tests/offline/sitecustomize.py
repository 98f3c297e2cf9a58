"""Python imports this at start-up in every subprocess of a test."""

import network_guard

network_guard.install()
