"""The rules for a GPU's state, a module for each subject. docs/card-state.md gives their sources."""
