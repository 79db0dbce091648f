# Other shares, for berth sim --teams.
teams:
  - {name: speech, quota: {H100: 8}}
  - {name: vision, weight: 2, ceiling: {H100: 24}}
