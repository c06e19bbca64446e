"""Setting runs side by side: which GPUs and figures match, what changed, and how it is shown."""
