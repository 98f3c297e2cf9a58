"""Results as text, files and pages. Nothing is imported here, so that a run without a report starts fast."""
