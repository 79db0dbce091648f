# The agent's settings. After a change: systemctl restart berth-agent
version: 1

# Without this, a task runs under a user ID of its own, which can use only files that are open to all.
#hosts:
#  same_name: true    # as the Unix account that has its user's name
