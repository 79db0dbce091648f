# Settings for berth up --config. Every key is optional.
version: 1
defaults:
  time: 24h                     # for jobs that give no limit; without it, they have none
  grace: 30s
timeouts:
  unreachable: 30s              # a node that is silent this long takes no new work
  lost: 10m                     # and after this long, its attempts fail
  start: 2m                     # a gang that has not started by then is rolled back
storage:
  output: 4GB                   # near this, the team that holds most loses some
