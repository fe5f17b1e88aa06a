"""The checks that stop a pipeline before a typo or a migration shows a hidden value."""
