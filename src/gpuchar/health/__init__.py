"""The check between jobs. Without the active tests it has a second in all, so only `speed` may import pandas."""
