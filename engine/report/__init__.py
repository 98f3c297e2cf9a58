"""The HTML report and the notebook views. Nothing is imported here, so that a run without a report starts fast."""
