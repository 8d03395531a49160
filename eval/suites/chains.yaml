# The built-in task at its three levels.
version: 1
tasks:
  chains-easy: easy
  chains-medium: medium
  chains-hard: hard
